---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterversions.mainstay.dev
spec:
  group: mainstay.dev
  names:
    categories:
    - mainstay
    kind: ClusterVersion
    plural: clusterversions
    singular: clusterversion
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - description: The last version that was rolled out in full
      jsonPath: .status.history[?(@.state=="Completed")].version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Failing")].status
      name: Failing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].lastTransitionTime
      name: Since
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A release of manifests that mainstay installs in stages, upgrades and holds
          against drift.
        properties:
          spec:
            description: The release that a cluster should hold, and the owner's exceptions to it.
            properties:
              autoRollback:
                description: >-
                  When true, a rollout that fails, or misses `progressDeadlineSeconds`, goes back
                  to the last completed release.
                type: boolean
              autoUpdate:
                description: >-
                  When set, mainstay takes the channel's recommended updates by itself. It never
                  rewrites the spec.
                nullable: true
                properties:
                  allow:
                    description: "The largest step to take: `Patch`, `Minor` (the default) or `Major`."
                    enum:
                    - Patch
                    - Minor
                    - Major
                    - null
                    nullable: true
                    type: string
                  delay:
                    description: >-
                      How long a version must have been in the channel, such as `72h` or `3d`. No
                      time by default.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be whole days, hours, minutes and seconds, such as 3d or 1h30m
                      rule: self.matches('^(0|([0-9]{1,6}[dhms])+)$')
                type: object
              capabilities:
                description: Which optional parts of the release to install. All of them by default.
                nullable: true
                properties:
                  additionalEnabledCapabilities:
                    description: Capabilities to enable beyond the baseline.
                    items:
                      type: string
                    type: array
                  baselineCapabilitySet:
                    description: "`vCurrent` (all, the default), `None`, or a set that the release's metadata declares."
                    nullable: true
                    type: string
                type: object
              channel:
                description: The channel to ask the upstream for. Without one, it is not asked.
                maxLength: 256
                nullable: true
                type: string
              clusterID:
                description: Sent to the upstream as `id`, if set.
                maxLength: 256
                nullable: true
                type: string
              desiredUpdate:
                description: The release to install or upgrade to. With `autoUpdate`, the one to start from.
                properties:
                  force:
                    description: |-
                      Waives the version checks, update risks and refusals by others' admission policies. It never
                      waives a signature, a load error, an invalid object, a health gate, `Prune` or `CRDSchema`.
                    type: boolean
                  image:
                    description: An OCI image that holds the release. A tag is resolved once.
                    maxLength: 512
                    minLength: 1
                    nullable: true
                    type: string
                  version:
                    description: |-
                      Without an image: the folder `<release dir>/<ClusterVersion name>/<version>/`, else the
                      available update or the earlier release of that version.
                    maxLength: 128
                    nullable: true
                    pattern: ^[A-Za-z0-9][A-Za-z0-9._+-]*$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give a version or an image
                  rule: has(self.version) || has(self.image)
              driftPolicy:
                description: "`Repair` (the default) undoes drift. `Report` only shows it; upgrades still write what they change."
                enum:
                - Repair
                - Report
                - null
                nullable: true
                type: string
              featureGates:
                description: >-
                  The gates that are on, for manifests annotated
                  `release.openshift.io/feature-gate`.
                items:
                  type: string
                type: array
              featureSet:
                description: >-
                  Selects among manifests annotated `release.openshift.io/feature-set`. The
                  default is `Default`.
                nullable: true
                type: string
              healthChecks:
                description: >-
                  Health gates in CEL, in place of a kind's own. These come before the release's,
                  and the first match decides.
                items:
                  description: >-
                    A health gate for one kind or API group. The object's top-level fields are the
                    variables of its expressions.
                  properties:
                    apiVersion:
                      description: The objects' API version. Only its group is matched.
                      maxLength: 320
                      minLength: 1
                      type: string
                    current:
                      description: True once the object is healthy.
                      maxLength: 4096
                      minLength: 1
                      type: string
                    failed:
                      description: True if time will not cure the object. It is asked second.
                      maxLength: 4096
                      nullable: true
                      type: string
                    inProgress:
                      description: True while the object must be waited for. It is asked first.
                      maxLength: 4096
                      nullable: true
                      type: string
                    kind:
                      description: Their kind; every kind of the group if unset.
                      maxLength: 63
                      nullable: true
                      type: string
                  required:
                  - apiVersion
                  - current
                  type: object
                maxItems: 100
                type: array
              imagePullSecrets:
                description: |-
                  Secrets of type `kubernetes.io/dockerconfigjson` in mainstay's own namespace, with the credentials for
                  release images.
                items:
                  description: An object in mainstay's own namespace.
                  properties:
                    name:
                      description: Its name.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 20
                type: array
              imageRewrites:
                description: Points the release's container images at a mirror. The first match decides.
                items:
                  description: Replaces the start of an image's name.
                  properties:
                    from:
                      description: >-
                        A registry or a path in one, such as `quay.io`. An image that names no registry
                        is under `docker.io`.
                      maxLength: 255
                      pattern: ^[A-Za-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)*$
                      type: string
                    to:
                      description: What takes its place, such as `mirror.example.com/quay`.
                      maxLength: 255
                      pattern: ^[A-Za-z0-9.-]+(:[0-9]+)?(/[a-z0-9._-]+)*$
                      type: string
                  required:
                  - from
                  - to
                  type: object
                maxItems: 100
                type: array
              overrides:
                description: >-
                  Objects or fields that mainstay leaves to the cluster's owner. The first match
                  decides.
                items:
                  description: An exception for one object.
                  properties:
                    group:
                      default: ""
                      description: The object's API group; empty for the core group.
                      type: string
                    ignoreFields:
                      description: |-
                        Fields that keep their live value, as JSON pointers such as `/spec/replicas`.
                        A list item is addressed by its `name` or its position.
                      items:
                        maxLength: 512
                        pattern: ^(/[^/]+){1,32}$
                        type: string
                      maxItems: 100
                      type: array
                    jsonPatch:
                      description: RFC 6902 operations on the manifest, made after `patch`.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 100
                      type: array
                    kind:
                      description: The object's kind.
                      minLength: 1
                      type: string
                    name:
                      description: The object's name.
                      minLength: 1
                      type: string
                    namespace:
                      default: ""
                      description: The object's namespace. Ignored for a cluster-scoped object.
                      type: string
                    patch:
                      description: >-
                        Merged into the manifest. A null removes a field, and lists of named items
                        merge by `name`.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    reason:
                      description: Why the entry is there. Status shows a hold's.
                      maxLength: 256
                      nullable: true
                      type: string
                    unmanaged:
                      default: false
                      description: When true, the object is not created, changed, deleted or waited for.
                      type: boolean
                    until:
                      description: "Makes the entry a hold: the object is unmanaged until this time, whatever other entries say of it."
                      format: date-time
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: for a hold with no end, leave until out
                        rule: self < timestamp('3000-01-01T00:00:00Z')
                  required:
                  - kind
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: "until goes with unmanaged: true, and with no ignoreFields, patch or jsonPatch"
                    rule: "!has(self.until) || (self.unmanaged && !has(self.ignoreFields) && !has(self.patch) && !has(self.jsonPatch))"
                maxItems: 1000
                type: array
              paused:
                description: When true, no released object is written and no new release is accepted.
                type: boolean
              profile:
                description: |-
                  Selects among manifests annotated `include.release.openshift.io/<profile>`.
                  The default is `self-managed-high-availability`.
                nullable: true
                type: string
              progressDeadlineSeconds:
                description: |-
                  How long a health gate may stay shut before `Failing` is set. Waiting goes on afterwards.
                  The default is 600.
                format: int32
                maximum: 604800.0
                minimum: 1.0
                nullable: true
                type: integer
              settleSeconds:
                description: |-
                  How long a pod that a rollout started must stay ready, with no restart, before it counts. A custom
                  resource that shows no `observedGeneration` gets as long to react to a change. The default is 10.
                format: int32
                maximum: 3600.0
                minimum: 0.0
                nullable: true
                type: integer
              soak:
                description: >-
                  Keeps each upgrade under watch after its last stage, before it is pruned and
                  Completed.
                nullable: true
                properties:
                  checks:
                    description: >-
                      Conditions that must hold throughout. They need the operator's
                      `--prometheus-url`.
                    items:
                      description: A condition in PromQL.
                      properties:
                        name:
                          description: What status calls it.
                          maxLength: 63
                          minLength: 1
                          type: string
                        promql:
                          description: |-
                            A comparison that must be true of every series, such as `rate(errors_total[5m]) < 0.1`, or a query that
                            gives 1 while all is well and 0 otherwise.
                          maxLength: 4096
                          minLength: 1
                          type: string
                      required:
                      - name
                      - promql
                      type: object
                    maxItems: 20
                    type: array
                  seconds:
                    description: How long it lasts.
                    format: int32
                    maximum: 604800.0
                    minimum: 0.0
                    type: integer
                required:
                - seconds
                type: object
              upstream:
                description: >-
                  The URL of an update graph, or `oci://` and its name in a registry. There is no
                  default.
                maxLength: 2048
                nullable: true
                type: string
              values:
                description: Values for the variables that the release declares.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              valuesFrom:
                description: |-
                  Secrets and ConfigMaps in mainstay's own namespace whose keys are variables. Later entries win, and
                  `values` wins over all. A change in one rolls out like a change of `values`.
                items:
                  description: A Secret or a ConfigMap to take values from.
                  properties:
                    configMapRef:
                      description: A ConfigMap.
                      nullable: true
                      properties:
                        name:
                          description: Its name.
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    secretRef:
                      description: A Secret. The release's `secretValues` can come from nowhere else.
                      nullable: true
                      properties:
                        name:
                          description: Its name.
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: give either secretRef or configMapRef
                    rule: has(self.secretRef) != has(self.configMapRef)
                maxItems: 20
                type: array
              verification:
                description: >-
                  When set, only images signed with one of these keys are accepted. `force` does
                  not waive it.
                nullable: true
                properties:
                  publicKeys:
                    description: >-
                      Public keys in PEM, as `cosign generate-key-pair` writes them. A signature by
                      any one will do.
                    items:
                      maxLength: 8192
                      type: string
                    maxItems: 20
                    minItems: 1
                    type: array
                required:
                - publicKeys
                type: object
              waivers:
                description: >-
                  Checks to waive. Each waiver counts for its version only, and the history
                  records its use.
                items:
                  description: Lets one version past checks that would refuse it.
                  properties:
                    checks:
                      description: "`Prune`, `CRDSchema`, `SelfUpgrade`, `Watchdog`, or the name of one of the channel's risks."
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 20
                      minItems: 1
                      type: array
                    version:
                      description: The version that it counts for.
                      maxLength: 128
                      minLength: 1
                      type: string
                  required:
                  - checks
                  - version
                  type: object
                maxItems: 100
                type: array
              windows:
                description: >-
                  When a rollout may start; at any time by default. An install, a rollback and
                  repair never wait.
                items:
                  description: A time in which a rollout may start, or a freeze in which none may.
                  properties:
                    duration:
                      description: How long it stays open, such as `3h`.
                      maxLength: 32
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be whole days, hours, minutes and seconds, such as 3d or 1h30m
                        rule: self.matches('^(0|([0-9]{1,6}[dhms])+)$')
                    freeze:
                      description: Dates on which no rollout starts, whatever other entries say.
                      nullable: true
                      properties:
                        from:
                          description: Its first day, such as `2027-12-20`, or a time such as `2027-12-20T18:00`.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a date such as 2027-12-20, or a time such as 2027-12-20T18:00
                            rule: >-
                              self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}(:[0-9]{2})?(Z|[+-][0-9]{2}:[0-9]{2})?)?$')
                        to:
                          description: Its last day, which is frozen too, or the time at which it ends.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a date such as 2027-12-20, or a time such as 2027-12-20T18:00
                            rule: >-
                              self.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}(:[0-9]{2})?(Z|[+-][0-9]{2}:[0-9]{2})?)?$')
                      required:
                      - from
                      - to
                      type: object
                    schedule:
                      description: When the window opens, in cron's five fields, such as `0 2 * * TUE`.
                      maxLength: 256
                      minLength: 1
                      nullable: true
                      type: string
                    timeZone:
                      description: >-
                        The IANA time zone of the schedule or the dates, such as `Europe/Berlin`. The
                        default is UTC.
                      maxLength: 64
                      minLength: 1
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: give either schedule and duration, or freeze
                    rule: >-
                      has(self.schedule) == has(self.duration) && has(self.schedule) !=
                      has(self.freeze)
                maxItems: 50
                type: array
            required:
            - desiredUpdate
            type: object
          status:
            description: What mainstay has done about the spec.
            nullable: true
            properties:
              availableUpdates:
                description: The recommended updates.
                items:
                  description: A release, and where it is.
                  properties:
                    image:
                      description: Its image; none for a folder.
                      nullable: true
                      type: string
                    since:
                      description: "Of an update: when it was promoted to the channel or, if the graph does not say, first seen there."
                      format: date-time
                      nullable: true
                      type: string
                    url:
                      description: Its release notes, as the channel gives them.
                      nullable: true
                      type: string
                    version:
                      description: Its version.
                      type: string
                  required:
                  - version
                  type: object
                type: array
              blockers:
                description: The first 20 objects that are unhealthy or do not match the release.
                items:
                  description: An object that keeps the release from being ready.
                  properties:
                    message:
                      description: What is wrong.
                      type: string
                    object:
                      description: The object, as `Kind namespace/name`.
                      type: string
                    reason:
                      description: The class of the problem, in one word.
                      type: string
                    since:
                      description: Since when, not counting healthy spells of under a minute.
                      format: date-time
                      nullable: true
                      type: string
                  required:
                  - message
                  - object
                  - reason
                  type: object
                type: array
              capabilities:
                description: The optional parts of the accepted release.
                nullable: true
                properties:
                  enabledCapabilities:
                    default: []
                    description: Those that are enabled.
                    items:
                      type: string
                    type: array
                  knownCapabilities:
                    default: []
                    description: All that the release names.
                    items:
                      type: string
                    type: array
                type: object
              conditionalUpdates:
                description: >-
                  Updates with known risks. Those that do not apply to this cluster are also in
                  `availableUpdates`.
                items:
                  description: An update with known risks.
                  properties:
                    conditions:
                      description: "`Recommended`: True if no risk applies to this cluster, and Unknown if one cannot be evaluated."
                      items:
                        description: >-
                          Condition contains details for one aspect of the current state of this API
                          Resource.
                        properties:
                          lastTransitionTime:
                            description: >-
                              lastTransitionTime is the last time the condition transitioned from one status
                              to another. This should be when the underlying condition changed.  If that is not
                              known, then using the time when the API field changed is acceptable.
                            format: date-time
                            type: string
                          message:
                            description: >-
                              message is a human readable message indicating details about the transition.
                              This may be an empty string.
                            type: string
                          observedGeneration:
                            description: >-
                              observedGeneration represents the .metadata.generation that the condition was
                              set based upon. For instance, if .metadata.generation is currently 12, but the
                              .status.conditions[x].observedGeneration is 9, the condition is out of date with
                              respect to the current state of the instance.
                            format: int64
                            type: integer
                          reason:
                            description: >-
                              reason contains a programmatic identifier indicating the reason for the
                              condition's last transition. Producers of specific condition types may define expected
                              values and meanings for this field, and whether the values are considered a
                              guaranteed API. The value should be a CamelCase string. This field may not be empty.
                            type: string
                          status:
                            description: status of the condition, one of True, False, Unknown.
                            type: string
                          type:
                            description: type of condition in CamelCase or in foo.example.com/CamelCase.
                            type: string
                        required:
                        - lastTransitionTime
                        - message
                        - reason
                        - status
                        - type
                        type: object
                      type: array
                    hasUnlistedRisks:
                      description: >-
                        True if a risk that is not ruled out is missing from `risks`. Only `force` gets
                        past it.
                      type: boolean
                    release:
                      description: The update.
                      properties:
                        image:
                          description: Its image; none for a folder.
                          nullable: true
                          type: string
                        since:
                          description: "Of an update: when it was promoted to the channel or, if the graph does not say, first seen there."
                          format: date-time
                          nullable: true
                          type: string
                        url:
                          description: Its release notes, as the channel gives them.
                          nullable: true
                          type: string
                        version:
                          description: Its version.
                          type: string
                      required:
                      - version
                      type: object
                    risks:
                      description: Its first 10 risks.
                      items:
                        description: A known problem with an update.
                        properties:
                          message:
                            default: ""
                            description: What goes wrong.
                            type: string
                          name:
                            description: Its name.
                            type: string
                          ruledOut:
                            description: True if it does not apply to this cluster.
                            type: boolean
                          url:
                            default: ""
                            description: Where to read more.
                            type: string
                        required:
                        - name
                        type: object
                      type: array
                  required:
                  - conditions
                  - release
                  - risks
                  type: object
                type: array
              conditions:
                description: >-
                  Ready, Available, Progressing, Failing, ReleaseAccepted, RetrievedUpdates and
                  Upgradeable.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desired:
                description: The accepted release. It does not move when a request is refused.
                nullable: true
                properties:
                  image:
                    description: Its image; none for a folder.
                    nullable: true
                    type: string
                  since:
                    description: "Of an update: when it was promoted to the channel or, if the graph does not say, first seen there."
                    format: date-time
                    nullable: true
                    type: string
                  url:
                    description: Its release notes, as the channel gives them.
                    nullable: true
                    type: string
                  version:
                    description: Its version.
                    type: string
                required:
                - version
                type: object
              driftedObjects:
                description: "How many objects differ from the release and are left so, under `driftPolicy: Report` or a pause."
                format: int64
                nullable: true
                type: integer
              history:
                description: Accepted releases, newest first; at most 100.
                items:
                  description: One attempt to reach a version.
                  properties:
                    autoUpdateFrom:
                      description: "If `autoUpdate` led here: the `desiredUpdate` that it started from."
                      nullable: true
                      properties:
                        force:
                          description: |-
                            Waives the version checks, update risks and refusals by others' admission policies. It never
                            waives a signature, a load error, an invalid object, a health gate, `Prune` or `CRDSchema`.
                          type: boolean
                        image:
                          description: An OCI image that holds the release. A tag is resolved once.
                          maxLength: 512
                          minLength: 1
                          nullable: true
                          type: string
                        version:
                          description: |-
                            Without an image: the folder `<release dir>/<ClusterVersion name>/<version>/`, else the
                            available update or the earlier release of that version.
                          maxLength: 128
                          nullable: true
                          pattern: ^[A-Za-z0-9][A-Za-z0-9._+-]*$
                          type: string
                      type: object
                    completionTime:
                      description: When the release was completed or superseded.
                      format: date-time
                      nullable: true
                      type: string
                    fingerprint:
                      description: >-
                        Tells what last ran from anything else, should the inventory be lost. Only the
                        two newest entries have one.
                      nullable: true
                      properties:
                        files:
                          description: A digest of the release's objects.
                          type: string
                        serial:
                          description: Counts the rollouts. An inventory with a lower one is out of date.
                          format: int64
                          type: integer
                        spec:
                          description: A digest of the spec's values, patches, image rewrites and selectors.
                          type: string
                        valuesFrom:
                          description: A digest of what `valuesFrom` held, salted with the UID of each Secret.
                          type: string
                      required:
                      - files
                      - serial
                      - spec
                      - valuesFrom
                      type: object
                    forced:
                      description: Whether it was accepted with `force`.
                      type: boolean
                    image:
                      description: The release's image, by digest.
                      nullable: true
                      type: string
                    message:
                      description: What the rollout was waiting for when it was given up or superseded.
                      nullable: true
                      type: string
                    rollbackReason:
                      description: Why mainstay went back to this release by itself, if it did.
                      nullable: true
                      type: string
                    startedTime:
                      description: When the release was accepted.
                      format: date-time
                      type: string
                    state:
                      description: "`Completed` once every stage had ended and pruning had finished, else `Partial`."
                      enum:
                      - Partial
                      - Completed
                      type: string
                    verified:
                      default: false
                      description: Whether a signature was verified. A release read from a folder has none.
                      type: boolean
                    version:
                      description: The release's version.
                      type: string
                    waived:
                      description: The checks that a waiver let it past.
                      items:
                        type: string
                      type: array
                  required:
                  - startedTime
                  - state
                  - version
                  type: object
                type: array
              holds:
                description: "The first 100 objects whose repair is stopped for a time, as `Kind namespace/name: until TIME (reason)`."
                items:
                  type: string
                type: array
              keptAdditions:
                description: >-
                  The first 100 released Secrets with keys that mainstay did not write. Those
                  keys stay.
                items:
                  type: string
                type: array
              lostNodes:
                description: >-
                  The first 100 nodes that are not Ready, and have pods which a health gate would
                  otherwise wait for.
                items:
                  type: string
                type: array
              next:
                description: The rollout that comes next, and when.
                nullable: true
                properties:
                  automatic:
                    default: false
                    description: True if `autoUpdate` chose it, and false if the spec asks for it.
                    type: boolean
                  message:
                    description: The same in full.
                    type: string
                  reason:
                    description: |-
                      `Starting`, or what it waits for: `Window`, `Delay`, `Rollout`, `Paused` or `Channel`. Or why it is held
                      back: `Refused`, `RolledBack` or `NotAllowed`.
                    type: string
                  time:
                    description: When it is to start. Unset if that depends on more than time.
                    format: date-time
                    nullable: true
                    type: string
                  version:
                    description: Its version, or its image if the spec names only that.
                    type: string
                required:
                - message
                - reason
                - version
                type: object
              observedGeneration:
                description: The generation of the spec that this status answers.
                format: int64
                nullable: true
                type: integer
              retained:
                description: "The first 100 objects that a guard kept from being deleted or changed, as `Kind namespace/name: reason`."
                items:
                  type: string
                type: array
              routes:
                description: Versions that take more than one update to reach.
                items:
                  description: The shortest way to a version.
                  properties:
                    version:
                      description: The destination.
                      type: string
                    via:
                      description: The versions to complete first, in order.
                      items:
                        type: string
                      type: array
                  required:
                  - version
                  - via
                  type: object
                type: array
              stages:
                description: The stages of the accepted release, in order.
                items:
                  description: The progress of one stage.
                  properties:
                    name:
                      description: The stage's number, or `last` for files that have none.
                      type: string
                    ready:
                      description: How many of its objects match the release and are healthy.
                      format: int64
                      type: integer
                    started:
                      description: Whether the stage has started.
                      type: boolean
                    total:
                      description: How many objects it has.
                      format: int64
                      type: integer
                  required:
                  - name
                  - ready
                  - started
                  - total
                  type: object
                type: array
              unmatchedOverrides:
                description: The first 100 entries of `spec.overrides` that have no effect, and why.
                items:
                  type: string
                type: array
              window:
                description: >-
                  The window that is open, or else the next. Unset without `spec.windows`, or if
                  none will open.
                nullable: true
                properties:
                  end:
                    description: When it closes. Unset if it never does.
                    format: date-time
                    nullable: true
                    type: string
                  start:
                    description: When it opens, or opened. Unset if it has always been open.
                    format: date-time
                    nullable: true
                    type: string
                type: object
            type: object
        required:
        - spec
        title: ClusterVersion
        type: object
        x-kubernetes-validations:
        - message: the name becomes a label value, so it may have at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
