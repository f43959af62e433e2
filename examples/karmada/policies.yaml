apiVersion: policy.karmada.io/v1alpha1
kind: ClusterOverridePolicy
metadata:
  name: mirror
spec:
  overrideRules:
    - targetCluster:
        clusterName: [edge]
      overriders:
        imageOverrider:
          - {component: Registry, operator: replace, value: mirror.example.com}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: web
  namespace: shop
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: web}
  placement:
    spreadConstraints:
      - {spreadByField: region, minGroups: 2}
