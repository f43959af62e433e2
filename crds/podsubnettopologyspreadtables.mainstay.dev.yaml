---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podsubnettopologyspreadtables.mainstay.dev
spec:
  group: mainstay.dev
  names:
    categories:
    - mainstay
    kind: PodSubnetTopologySpreadTable
    plural: podsubnettopologyspreadtables
    shortNames:
    - pstt
    singular: podsubnettopologyspreadtable
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec[0].name
      name: First entry
      type: string
    - jsonPath: .status[*].conditions[?(@.status=="False")].message
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Creates and holds several PodSubnetTopologySpreads.
        properties:
          spec:
            description: One entry for each PodSubnetTopologySpread to keep in the Table's namespace.
            items:
              description: The subnets that the selected pods of a namespace get their addresses from.
              properties:
                enableIPAllocationStatus:
                  default: true
                  description: Lists which pod has which address in the status.
                  type: boolean
                enablePodTopologySpread:
                  default: false
                  description: Also gives pods a topology spread constraint over the zones.
                  type: boolean
                maxSkew:
                  default: 1
                  description: The constraint's `maxSkew`; at least 1.
                  format: int32
                  minimum: 1.0
                  type: integer
                name:
                  description: >-
                    In a Table, the name of the PodSubnetTopologySpread to create. It has no other
                    effect.
                  type: string
                priority:
                  default: 0
                  description: >-
                    Where several select a pod, the highest priority wins, then the oldest, then
                    the first by name.
                  format: int32
                  minimum: 0.0
                  type: integer
                selector:
                  description: The pods to place. Without it, every pod of the namespace.
                  nullable: true
                  properties:
                    matchExpressions:
                      description: >-
                        matchExpressions is a list of label selector requirements. The requirements are
                        ANDed.
                      items:
                        description: >-
                          A label selector requirement is a selector that contains values, a key, and an
                          operator that relates the key and values.
                        properties:
                          key:
                            description: key is the label key that the selector applies to.
                            type: string
                          operator:
                            description: >-
                              operator represents a key's relationship to a set of values. Valid operators
                              are In, NotIn, Exists and DoesNotExist.
                            type: string
                          values:
                            description: >-
                              values is an array of string values. If the operator is In or NotIn, the values
                              array must be non-empty. If the operator is Exists or DoesNotExist, the values
                              array must be empty. This array is replaced during a strategic merge patch.
                            items:
                              type: string
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: >-
                        matchLabels is a map of {key,value} pairs. A single {key,value} in the
                        matchLabels map is equivalent to an element of matchExpressions, whose key field is
                        "key", the operator is "In", and the values array contains only "value". The
                        requirements are ANDed.
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: must not be empty; omit it to select every pod
                    rule: >-
                      (has(self.matchLabels) && size(self.matchLabels) > 0) ||
                      (has(self.matchExpressions) && size(self.matchExpressions) > 0)
                strategy:
                  description: "CCE: how addresses are taken from all the subnets. It replaces what each subnet says of itself."
                  nullable: true
                  properties:
                    enableReuseIPAddress:
                      description: Gives a pod the address of the last pod of its name.
                      type: boolean
                    releaseStrategy:
                      description: "When a kept address is given back: `TTL` (the default) or `Never`."
                      enum:
                      - TTL
                      - Never
                      type: string
                    ttl:
                      description: >-
                        How long an address is kept after its pod has gone, such as `168h`, which is
                        CCE's default.
                      maxLength: 32
                      pattern: ^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$
                      type: string
                    type:
                      description: |-
                        `Elastic` (any free address, the default), `Fixed` (one address for each pod name), `Manual`
                        (any listed address) or `Custom` (any address of `custom`).
                      enum:
                      - Elastic
                      - Fixed
                      - Manual
                      - Custom
                      type: string
                  type: object
                subnets:
                  additionalProperties:
                    description: >-
                      How addresses are taken from one subnet. Only CCE supports anything but the
                      default.
                    properties:
                      custom:
                        description: Ranges that need not be CIDRs. Without any, type Custom takes the whole subnet.
                        items:
                          description: Ranges of one address family.
                          properties:
                            customIPRange:
                              description: The ranges.
                              items:
                                description: Both ends belong to it.
                                properties:
                                  end:
                                    description: The last address.
                                    type: string
                                  start:
                                    description: The first address.
                                    type: string
                                required:
                                - end
                                - start
                                type: object
                              type: array
                            family:
                              default: "4"
                              description: "`\"4\"` or `\"6\"`."
                              enum:
                              - "4"
                              - "6"
                              type: string
                          type: object
                        type: array
                      enableReuseIPAddress:
                        description: Gives a pod the address of the last pod of its name.
                        type: boolean
                      ipv4:
                        description: Single IPv4 addresses.
                        items:
                          type: string
                        type: array
                      ipv4Range:
                        description: IPv4 CIDRs.
                        items:
                          maxLength: 64
                          pattern: ^\s*([0-9a-fA-F:.]+/[0-9]{1,3})?\s*$
                          type: string
                        type: array
                      ipv6:
                        description: Single IPv6 addresses.
                        items:
                          type: string
                        type: array
                      ipv6Range:
                        description: IPv6 CIDRs.
                        items:
                          maxLength: 64
                          pattern: ^\s*([0-9a-fA-F:.]+/[0-9]{1,3})?\s*$
                          type: string
                        type: array
                      releaseStrategy:
                        description: "When a kept address is given back: `TTL` (the default) or `Never`."
                        enum:
                        - TTL
                        - Never
                        type: string
                      ttl:
                        description: >-
                          How long an address is kept after its pod has gone, such as `168h`, which is
                          CCE's default.
                        maxLength: 32
                        pattern: ^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$
                        type: string
                      type:
                        description: |-
                          `Elastic` (any free address, the default), `Fixed` (one address for each pod name), `Manual`
                          (any listed address) or `Custom` (any address of `custom`).
                        enum:
                        - Elastic
                        - Fixed
                        - Manual
                        - Custom
                        type: string
                    type: object
                  description: The Subnets to use, by name.
                  maxProperties: 256
                  minProperties: 1
                  type: object
                whenUnsatisfiable:
                  default: DoNotSchedule
                  description: "The constraint's `whenUnsatisfiable`: `DoNotSchedule` or `ScheduleAnyway`."
                  enum:
                  - DoNotSchedule
                  - ScheduleAnyway
                  type: string
              type: object
              x-kubernetes-validations:
              - message: subnets is required
                rule: has(self.subnets)
            maxItems: 1000
            minItems: 1
            type: array
          status:
            description: The status of each entry, in the order of the spec.
            items:
              description: The state of the listed subnets and of the selected pods.
              properties:
                availableSubnets:
                  additionalProperties:
                    description: One subnet as a PodSubnetTopologySpread sees it.
                    properties:
                      availabilityZone:
                        default: ""
                        description: Its zone.
                        type: string
                      availableIPNum:
                        default: 0
                        description: Its free addresses.
                        format: int64
                        type: integer
                      cidr:
                        default: ""
                        description: Its ranges.
                        type: string
                      enable:
                        default: false
                        description: Whether it is enabled.
                        type: boolean
                      hasNoMoreIP:
                        default: false
                        description: Whether it is full.
                        type: boolean
                      id:
                        default: ""
                        description: The Subnet's name.
                        type: string
                      ipAllocations:
                        additionalProperties:
                          type: string
                        description: Address to `namespace/pod`, for the first 256 of those pods.
                        type: object
                      message:
                        description: Why it is unavailable.
                        type: string
                      name:
                        description: Its display name.
                        type: string
                      podCount:
                        default: 0
                        description: Placed pods that have an address in it.
                        format: int64
                        type: integer
                    type: object
                  description: Subnets that are enabled and have a free address.
                  type: object
                availableSubnetsNum:
                  default: 0
                  description: The size of `availableSubnets`.
                  format: int64
                  type: integer
                conditions:
                  description: "`Ready`: the pod hook is in force for this namespace, some subnet has a free address, and no pod is stuck."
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
                name:
                  default: ""
                  description: The PodSubnetTopologySpread's name.
                  type: string
                observedGeneration:
                  description: The generation of the spec that this status answers.
                  format: int64
                  nullable: true
                  type: integer
                podAffectedCount:
                  default: 0
                  description: Live pods that this object placed.
                  format: int64
                  type: integer
                podMatchedCount:
                  default: 0
                  description: Pods that the selector matches, even if they were not placed by this object.
                  format: int64
                  type: integer
                stuckPods:
                  description: The oldest pods, up to 20, that cannot start for want of an address or a zone.
                  items:
                    description: A pod that cannot start.
                    properties:
                      message:
                        default: ""
                        description: What it waits for.
                        type: string
                      name:
                        default: ""
                        description: The pod's name.
                        type: string
                    type: object
                  type: array
                unavailableSubnets:
                  additionalProperties:
                    description: One subnet as a PodSubnetTopologySpread sees it.
                    properties:
                      availabilityZone:
                        default: ""
                        description: Its zone.
                        type: string
                      availableIPNum:
                        default: 0
                        description: Its free addresses.
                        format: int64
                        type: integer
                      cidr:
                        default: ""
                        description: Its ranges.
                        type: string
                      enable:
                        default: false
                        description: Whether it is enabled.
                        type: boolean
                      hasNoMoreIP:
                        default: false
                        description: Whether it is full.
                        type: boolean
                      id:
                        default: ""
                        description: The Subnet's name.
                        type: string
                      ipAllocations:
                        additionalProperties:
                          type: string
                        description: Address to `namespace/pod`, for the first 256 of those pods.
                        type: object
                      message:
                        description: Why it is unavailable.
                        type: string
                      name:
                        description: Its display name.
                        type: string
                      podCount:
                        default: 0
                        description: Placed pods that have an address in it.
                        format: int64
                        type: integer
                    type: object
                  description: Subnets that are missing, disabled or full.
                  type: object
                unavailableSubnetsNum:
                  default: 0
                  description: The size of `unavailableSubnets`.
                  format: int64
                  type: integer
              type: object
            nullable: true
            type: array
        required:
        - spec
        title: PodSubnetTopologySpreadTable
        type: object
    served: true
    storage: true
    subresources:
      status: {}
