{{- if .Values.certManager.enabled }}
{{- $namespaces := list .Release.Namespace }}
{{- if and (has "cnpg" .Values.modules) (not .Values.cnpg.existingSecrets) }}
{{- $namespaces = append $namespaces .Values.cnpg.namespace | uniq }}
{{- range $side := list "server" "client" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "mainstay.metadata" (list $ (print "mainstay-plugin-" $side) $.Values.cnpg.namespace) }}
spec:
  secretName: mainstay-plugin-{{ $side }}
  commonName: mainstay-plugin-{{ $side }}
  dnsNames: [mainstay-plugin]
  usages: [digital signature, {{ $side }} auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: mainstay-self-signed}
{{- end }}
{{- end }}
{{- range $namespaces }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "mainstay.metadata" (list $ "mainstay-self-signed" .) }}
spec:
  selfSigned: {}
{{- end }}
---
# A lasting CA, so that renewing the serving certificate leaves the caBundle alone.
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "mainstay.metadata" (list . "mainstay-ca" .Release.Namespace) }}
spec:
  secretName: mainstay-ca
  commonName: mainstay-ca
  isCA: true
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: mainstay-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "mainstay.metadata" (list . "mainstay-ca" .Release.Namespace) }}
spec:
  ca: {secretName: mainstay-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "mainstay.metadata" (list . "mainstay-serving" .Release.Namespace) }}
spec:
  secretName: mainstay-serving
  {{- $host := printf "mainstay.%s.svc" .Release.Namespace }}
  {{- if include "mainstay.karmadaSecret" . }}
  {{- $host = (include "mainstay.karmadaURL" . | urlParse).hostname }}
  {{- end }}
  {{ regexMatch "^[0-9.]+$|:" $host | ternary "ipAddresses" "dnsNames" }}: [{{ quote $host }}]
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: mainstay-ca}
{{- end }}
