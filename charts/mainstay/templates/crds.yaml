{{- if not (include "mainstay.karmadaSecret" .) -}}
{{- /* Helm never upgrades what is in a chart's crds/ folder, so they are templates. */}}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
