# With --cni none, a Subnet is a zone and a range whose use is counted from pod addresses.
apiVersion: mainstay.dev/v1alpha1
kind: Subnet
metadata:
  name: pods-a
spec:
  availabilityZone: zone-a
  cidr: 10.1.0.0/24
---
apiVersion: mainstay.dev/v1alpha1
kind: Subnet
metadata:
  name: pods-b
spec:
  availabilityZone: zone-b
  cidr: 10.2.0.0/24
---
apiVersion: mainstay.dev/v1alpha1
kind: PodSubnetTopologySpread
metadata:
  name: shop
  namespace: default
spec:
  selector:
    matchLabels: {app: shop}
  subnets:
    pods-a: {}
    pods-b: {}
  enablePodTopologySpread: true
