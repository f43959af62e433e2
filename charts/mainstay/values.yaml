image:
  # No image is published: build the Dockerfile, and push it where your nodes can pull it.
  repository: localhost/mainstay
  # The chart's appVersion by default.
  tag: ""
  # Used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Of releases, subnets, karmada, rancher and cnpg. Only releases is given cluster-admin.
modules: [releases, subnets]
# Of none, calico, cilium, kube-ovn, spiderpool and cce.
cni: none
replicas: 2

# A volume source with <ClusterVersion name>/<version>/, for releases that are not images.
releaseVolume: {}
registry:
  # HOST:PORT of registries that speak plain HTTP.
  insecure: []
  # SOURCE=MIRROR.
  mirrors: []
  # A ConfigMap whose ca.crt is trusted for registries, update graphs and Prometheus.
  caConfigMap: ""
# Evaluates the risks of conditional updates.
prometheusURL: ""

# Lets mainstay start before any network add-on. The namespace must then allow privileged pods.
hostNetwork: false
# Where the pods reach the API server, if no kube-proxy serves its Service.
apiServer:
  host: ""
  port: 6443
# "[::]" on an IPv6 cluster.
listenAddress: 0.0.0.0
ports:
  metrics: 8080
  webhook: 9443
  # Where the API server calls the Service.
  service: 443

cnpg:
  # CloudNativePG looks for plugins only in its own namespace, so the plugin's pods run there.
  namespace: cnpg-system
  port: 9090

# Has cert-manager issue the certificates, in place of mainstay and Helm.
certManager:
  enabled: false
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
networkPolicy:
  enabled: false
  # NetworkPolicy peers. An empty list admits everyone to that port.
  metricsFrom: []
  webhookFrom: []

resources:
  requests: {cpu: 50m, memory: 128Mi}
  # Room for a release of the largest size.
  limits: {memory: 1Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Replaces the default, which prefers separate nodes.
affinity: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
