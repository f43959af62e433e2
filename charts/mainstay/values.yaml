image:
  # No image is published: build the Dockerfile, and push it where your nodes can pull it.
  repository: localhost/mainstay
  # The chart's appVersion by default.
  tag: ""
  # Used in place of the tag.
  digest: ""
  # When nodes pull the image.
  pullPolicy: IfNotPresent
# Secrets for pulling mainstay's own image. Those for releases go in the ClusterVersion.
imagePullSecrets: []

# The modules to run, of releases, subnets, karmada, rancher and cnpg. Only releases is given cluster-admin.
modules: [releases, subnets]
# The CNI whose pools Subnets stand for: none, calico, cilium, kube-ovn, spiderpool or cce.
cni: none
# How many pods run the operator and, with cnpg, how many run the plugin.
replicas: 2

# A volume source with <ClusterVersion name>/<version>/, for releases that are not images.
releaseVolume: {}
registry:
  # HOST:PORT of registries that speak plain HTTP.
  insecure: []
  # Mirrors to try before a release's own registry, each as SOURCE=MIRROR.
  mirrors: []
  # A ConfigMap whose ca.crt is trusted for registries, update graphs and Prometheus.
  caConfigMap: ""
# The Prometheus that evaluates the risks of conditional updates.
prometheusURL: ""

# Lets mainstay start before any network add-on. The namespace must then allow privileged pods.
hostNetwork: false
apiServer:
  # Where the pods reach the API server, if no kube-proxy serves its Service.
  host: ""
  # The API server's port on that host.
  port: 6443
# The address that the pods listen on. Use "[::]" on an IPv6 cluster.
listenAddress: 0.0.0.0
ports:
  # Where the pods serve metrics and probes.
  metrics: 8080
  # Where the pods serve the webhook.
  webhook: 9443
  # Where the API server calls the Service.
  service: 443

karmada:
  # A Secret with a kubeconfig of Karmada's API server. mainstay then works there alone, and gets no rights in this cluster.
  kubeconfigSecret: ""
  # The key of the kubeconfig in that Secret.
  kubeconfigKey: karmada.config
  # The Karmada whose rules apply, from "1.14" to "1.18". kubeconfigSecret needs it.
  version: ""
  # Where Karmada's API server calls mainstay. The Service's name in this cluster by default.
  webhookURL: ""
  # With kubeconfigSecret, what happens to policies while mainstay is away. Use Fail if karmada-webhook does not see them.
  failurePolicy: Ignore

cnpg:
  # CloudNativePG looks for plugins only in its own namespace, so the plugin's pods run there.
  namespace: cnpg-system
  # Where the plugin serves gRPC.
  port: 9090
  # You provide the Secrets mainstay-plugin-server and mainstay-plugin-client. `helm template` needs this or cert-manager.
  existingSecrets: false

certManager:
  # Has cert-manager issue the certificates, in place of mainstay and Helm.
  enabled: false
serviceMonitor:
  # Installs a ServiceMonitor for the Prometheus operator.
  enabled: false
  # More labels for the ServiceMonitor.
  labels: {}
prometheusRule:
  # Installs the alerts as a PrometheusRule.
  enabled: false
  # More labels for the PrometheusRule.
  labels: {}
dashboard:
  # Installs the dashboard as a ConfigMap for Grafana's sidecar.
  enabled: false
  # The labels by which the sidecar finds it.
  labels: {grafana_dashboard: "1"}
networkPolicy:
  # Installs NetworkPolicies for mainstay's pods. The operator's egress stays open.
  enabled: false
  # NetworkPolicy peers that may read metrics. An empty list admits everyone to that port.
  metricsFrom: []
  # NetworkPolicy peers that may call the webhook. An empty list admits everyone to that port.
  webhookFrom: []

# For the operator's container. The limit has room for a release of the largest size.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 1Gi}
# The priority class of all pods.
priorityClassName: ""
# The node selector of all pods.
nodeSelector: {}
# The tolerations of all pods. hostNetwork adds those that the operator needs on a node with no network.
tolerations: []
# Replaces the default, which prefers separate nodes.
affinity: {}
# More labels for all pods.
podLabels: {}
# Annotations for all pods.
podAnnotations: {}
# More flags for the operator's `mainstay run`.
extraArgs: []
# More environment variables for the operator's container.
extraEnv: []
# More volumes for the operator's pods.
extraVolumes: []
# More volume mounts for the operator's container.
extraVolumeMounts: []
