---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: postgressidecars.mainstay.dev
spec:
  group: mainstay.dev
  names:
    categories:
    - mainstay
    kind: PostgresSidecar
    plural: postgressidecars
    shortNames:
    - pgsc
    singular: postgressidecar
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.clusters
      name: Clusters
      type: integer
    - jsonPath: .status.updatedClusters
      name: Updated
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Containers and volumes for the instances of each CloudNativePG Cluster that
          names it.
        properties:
          spec:
            description: >-
              Containers and volumes for the instances of each CloudNativePG Cluster that
              names it.
            properties:
              containers:
                description: >-
                  Containers as in a pod. They may mount the instance's volumes, such as `pgdata`
                  and `scratch-data`.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 100
                minItems: 1
                type: array
              essential:
                default: false
                description: >-
                  PostgreSQL must not run without these containers. They start before it, stop
                  after it, and may have probes.
                type: boolean
              rollout:
                default:
                  maxConcurrentClusters: 1
                  progressDeadlineSeconds: 600
                  settleSeconds: 60
                description: How a change reaches the Clusters. Editing this restarts nothing.
                properties:
                  maxConcurrentClusters:
                    default: 1
                    description: How many Clusters change at once, after the first.
                    format: int32
                    minimum: 1.0
                    type: integer
                  progressDeadlineSeconds:
                    default: 600
                    description: >-
                      How long that instance may take to become ready, and how long a Cluster may
                      then keep the next one waiting.
                    format: int32
                    maximum: 86400.0
                    minimum: 1.0
                    type: integer
                  settleSeconds:
                    default: 60
                    description: >-
                      How long a Cluster's first instance must stay ready with the change, before the
                      others get it.
                    format: int32
                    maximum: 86400.0
                    minimum: 0.0
                    type: integer
                type: object
              volumes:
                description: >-
                  Volumes as in a pod. The Secrets, ConfigMaps and claims that they name are in
                  each Cluster's namespace.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 100
                type: array
            required:
            - containers
            type: object
          status:
            description: How far the current spec has come.
            nullable: true
            properties:
              clusters:
                default: 0
                description: The Clusters that name it.
                format: int32
                type: integer
              conditions:
                description: "`Ready`: every Cluster is updated, and none of the containers is failing."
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
              updatedClusters:
                default: 0
                description: Those whose instances all have the current spec.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: PostgresSidecar
        type: object
    served: true
    storage: true
    subresources:
      status: {}
