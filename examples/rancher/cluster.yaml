apiVersion: provisioning.cattle.io/v1
kind: Cluster
metadata:
  name: shop
  namespace: fleet-default
spec:
  kubernetesVersion: v1.31.4+rke2r1
  rkeConfig:
    dataDirectories:
      k8sDistro: data/rke2
  agentEnvVars:
    - {name: NO_PROXY, value: "localhost, .svc"}
