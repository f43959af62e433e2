{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "mainstay.labelledMetadata" (list . "mainstay" .Values.serviceMonitor.labels) }}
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
{{ include "mainstay.labelledMetadata" (list . "mainstay" .Values.prometheusRule.labels) }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "mainstay.labelledMetadata" (list . "mainstay-dashboard" .Values.dashboard.labels) }}
data:
  mainstay.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
