version: 1.0.0
kubeVersion: ">=1.30.0"
values:
  replicas: 2
components:
  - name: portal
    stage: 20
    namespace: platform
    helm:
      chart: ./charts/portal
      values: {image: "nginx:1.27", banner: We have launched.}
    bind:
      - {kind: Deployment, name: portal, path: /spec/replicas, value: replicas}
