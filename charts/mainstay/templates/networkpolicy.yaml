{{- if .Values.networkPolicy.enabled -}}
# Egress stays open: only the cluster's owner knows where the API server and the registries are.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "mainstay.metadata" (list . "mainstay" .Release.Namespace) }}
spec:
  podSelector:
    matchLabels:
      {{- include "mainstay.selector" "operator" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - {ports: [{port: webhook}], from: {{ toJson .Values.networkPolicy.webhookFrom }}}
    - {ports: [{port: metrics}], from: {{ toJson .Values.networkPolicy.metricsFrom }}}
{{- if has "cnpg" .Values.modules }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "mainstay.metadata" (list . "mainstay-plugin" .Values.cnpg.namespace) }}
spec:
  podSelector:
    matchLabels:
      {{- include "mainstay.selector" "plugin" | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - {ports: [{port: plugin}], from: [{podSelector: {}}]}
    - {ports: [{port: metrics}], from: {{ toJson .Values.networkPolicy.metricsFrom }}}
{{- end }}
{{- end }}
