---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: subnets.mainstay.dev
spec:
  group: mainstay.dev
  names:
    categories:
    - mainstay
    kind: Subnet
    plural: subnets
    shortNames:
    - sbn
    singular: subnet
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.availabilityZone
      name: Zone
      type: string
    - jsonPath: .status.cidr
      name: CIDR
      type: string
    - jsonPath: .status.availableIPNum
      name: Free
      type: integer
    - jsonPath: .status.enable
      name: Enabled
      type: boolean
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A range of pod addresses that belongs to one zone.
        properties:
          spec:
            description: A range of pod addresses that belongs to one zone.
            properties:
              availabilityZone:
                description: >-
                  The value of `topology.kubernetes.io/zone` on the zone's nodes. With CCE, the
                  cloud's name for it.
                maxLength: 63
                type: string
              cidr:
                description: The address range. Needed only where there is no pool or cloud to read it from.
                maxLength: 64
                pattern: ^\s*([0-9a-fA-F:.]+/[0-9]{1,3})?\s*$
                type: string
              disabled:
                description: Keeps new pods out of this subnet.
                type: boolean
              exclusive:
                description: Reserves the subnet for Fixed, Manual and Custom addresses.
                type: boolean
              id:
                description: "CCE: the subnet's id in the cloud. The default is the Subnet's own name."
                type: string
              ipv6CIDR:
                description: "CCE: the subnet's IPv6 range."
                maxLength: 64
                pattern: ^\s*([0-9a-fA-F:.]+/[0-9]{1,3})?\s*$
                type: string
              name:
                description: "CCE: the subnet's display name."
                type: string
              pool:
                description: The CNI's pool that this stands for. The default is the Subnet's own name.
                maxLength: 253
                type: string
              reserved:
                description: |-
                  How many host addresses pods never get, beyond those that the pool itself leaves out. The default is 1
                  with `--cni none`, for the gateway, and otherwise 0.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              vpcId:
                description: "CCE: the VPC that the subnet is in."
                type: string
            type: object
          status:
            description: Whether new pods can use the subnet.
            nullable: true
            properties:
              availableIPNum:
                default: 0
                description: Free addresses, counted up to 2^53.
                format: int64
                type: integer
              cidr:
                description: The ranges in use, from the pool if there is one.
                type: string
              enable:
                default: false
                description: >-
                  False if the subnet is disabled, or its pool or cloud subnet is missing or
                  switched off.
                type: boolean
              hasNoMoreIP:
                default: false
                description: No address is free.
                type: boolean
              message:
                description: "CCE: why the cloud has not described it."
                type: string
              reason:
                description: Why it is not enabled.
                type: string
            type: object
        required:
        - spec
        title: Subnet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
