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
              desiredUpdate:
                description: The release to install or upgrade to.
                properties:
                  force:
                    description: >-
                      Waives the version checks. It never waives a load error, a dry run or a health
                      gate.
                    type: boolean
                  version:
                    description: >-
                      The version, which names the folder `<release dir>/<ClusterVersion
                      name>/<version>/`.
                    maxLength: 128
                    pattern: ^[A-Za-z0-9][A-Za-z0-9._+-]*$
                    type: string
                required:
                - version
                type: object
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
                    unmanaged:
                      default: false
                      description: When true, the object is not created, changed, deleted or waited for.
                      type: boolean
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 1000
                type: array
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
            required:
            - desiredUpdate
            type: object
          status:
            description: What mainstay has done about the spec.
            nullable: true
            properties:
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
              conditions:
                description: Ready, Available, Progressing, Failing and ReleaseAccepted.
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
                  version:
                    description: Its version.
                    type: string
                required:
                - version
                type: object
              history:
                description: Accepted releases, newest first; at most 100.
                items:
                  description: One attempt to reach a version.
                  properties:
                    completionTime:
                      description: When the release was completed or superseded.
                      format: date-time
                      nullable: true
                      type: string
                    startedTime:
                      description: When the release was accepted.
                      format: date-time
                      type: string
                    state:
                      description: "`Completed` once every stage was healthy and pruning had finished, else `Partial`."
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
                  required:
                  - startedTime
                  - state
                  - version
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status answers.
                format: int64
                nullable: true
                type: integer
              retained:
                description: >-
                  The first 100 objects that a release dropped and pruning kept because they hold
                  data.
                items:
                  type: string
                type: array
              stages:
                description: The stages of the accepted release, in order.
                items:
                  description: The progress of one stage.
                  properties:
                    name:
                      description: The stage's level, or `last` for files that have none.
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
