{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "mainstay.metadata" (list . "mainstay" .Release.Namespace) }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  namespaceSelector:
    matchNames: {{ list .Release.Namespace (has "cnpg" .Values.modules | ternary .Values.cnpg.namespace "") | compact | uniq | toJson }}
  selector:
    matchLabels: {app.kubernetes.io/name: mainstay}
  endpoints: [{port: metrics}]
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "mainstay.metadata" (list . "mainstay" .Release.Namespace) }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "mainstay.metadata" (list . "mainstay-dashboard" .Release.Namespace) }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  mainstay.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
