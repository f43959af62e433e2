apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-hooks
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,post-install,post-upgrade
    helm.sh/hook-weight: "-5"
{{- $hooks := dict "prepare" "pre-install,pre-upgrade" "welcome" "post-install" "tear-down" "pre-delete" }}
{{- if .Release.IsUpgrade }}
{{- $_ := set $hooks "migrate" "post-upgrade" }}
{{- end }}
{{- range $name, $events := $hooks }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations:
    helm.sh/hook: {{ $events }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $.Release.Name }}-hooks
      containers:
        - {name: app, image: {{ quote $.Values.image }}, command: ["true"]}
{{- end }}
