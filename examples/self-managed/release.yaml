kubeVersion: ">=1.30.0"
components:
  # Your other components go here, in lower stages.
  - name: mainstay
    stage: 90
    namespace: mainstay-system
    helm:
      chart: ../../charts/mainstay
      valuesFiles: [values.yaml]
