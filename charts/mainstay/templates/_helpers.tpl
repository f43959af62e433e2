{{/* A cluster has one mainstay, and the operator knows its Service by name, so no name depends on the Helm release. */}}

{{- define "mainstay.selector" -}}
app.kubernetes.io/name: mainstay
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "mainstay.labels" -}}
app.kubernetes.io/name: mainstay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The Secret with Karmada's kubeconfig, or nothing. An upgrade with --reuse-values may lack the whole section. */}}
{{- define "mainstay.karmadaSecret" -}}
{{- with .Values.karmada }}
{{- if and .kubeconfigSecret (ne (join "," $.Values.modules) "karmada") }}
{{- fail "karmada.kubeconfigSecret needs modules: [karmada], since the other modules would act on Karmada's API server" }}
{{- else if and .kubeconfigSecret (not .version) }}
{{- fail "karmada.kubeconfigSecret needs karmada.version, such as \"1.18\"" }}
{{- else if and .webhookURL (not .kubeconfigSecret) }}
{{- fail "karmada.webhookURL needs karmada.kubeconfigSecret" }}
{{- end }}
{{- .kubeconfigSecret }}
{{- end }}
{{- end }}

{{/* Karmada's API server has no Service of this cluster to look up, so it needs a URL. */}}
{{- define "mainstay.karmadaURL" -}}
{{ .Values.karmada.webhookURL | default (printf "https://mainstay.%s.svc:%v" .Release.Namespace .Values.ports.service) }}
{{- end }}

{{/* Takes a list: the root, a name, and optionally a namespace. It ends inside the labels. */}}
{{- define "mainstay.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ index . 1 }}
  {{- range slice . 2 }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "mainstay.labels" $root | nindent 4 }}
{{- end }}

{{/* Takes a list: the root, a name, and labels, which replace the chart's own of the same key. */}}
{{- define "mainstay.labelledMetadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ quote $root.Release.Namespace }}
  labels:
    {{- mergeOverwrite (include "mainstay.labels" $root | fromYaml) (last . | default dict) | toYaml | nindent 4 }}
{{- end }}

{{/* Takes a list: the root and a component. It ends inside the pod's spec. */}}
{{- define "mainstay.workload" -}}
{{- $root := first . }}
{{- $selector := include "mainstay.selector" (last .) }}
{{- with $root.Values -}}
replicas: {{ .replicas }}
selector:
  matchLabels:
    {{- $selector | nindent 4 }}
template:
  metadata:
    labels:
      {{- merge (fromYaml $selector) .podLabels | toYaml | nindent 6 }}
    annotations: {{ toJson .podAnnotations }}
  spec:
    imagePullSecrets: {{ toJson .imagePullSecrets }}
    priorityClassName: {{ .priorityClassName | quote }}
    nodeSelector: {{ toJson .nodeSelector }}
    # Variables such as MAINSTAY_SERVICE_PORT would share a prefix with the flags' own.
    enableServiceLinks: false
    securityContext:
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
    {{- if .affinity }}
    affinity: {{ toJson .affinity }}
    {{- else }}
    affinity:
      podAntiAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- $selector | nindent 18 }}
    {{- end }}
{{- end }}
{{- end }}

{{- define "mainstay.container" -}}
{{- $image := .Values.image -}}
name: mainstay
image: {{ print $image.repository (empty $image.digest | ternary ":" "@") ($image.digest | default $image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
{{- end }}

{{/* Takes a list: the root, a name, a namespace and a component. */}}
{{- define "mainstay.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "mainstay.metadata" (initial .) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "mainstay.selector" (last .) | nindent 6 }}
{{- end }}
