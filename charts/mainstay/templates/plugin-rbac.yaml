{{- if has "cnpg" .Values.modules -}}
# The operator's rights, for rolling PostgresSidecars out. The plugin's pods have none.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "mainstay.metadata" (list . "mainstay-cnpg") }}
rules:
  - {apiGroups: [mainstay.dev], resources: [postgressidecars], verbs: [list, watch]}
  - {apiGroups: [mainstay.dev], resources: [postgressidecars/status], verbs: [patch]}
  - {apiGroups: [postgresql.cnpg.io], resources: [clusters], verbs: [get, list, watch, patch]}
  # It creates pods only as dry runs, and deletes those that a withdrawn sidecar keeps from being ready.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  # It asks a primary whose sidecar fails which replicas it streams to, and switches over to one of them.
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
  - {apiGroups: [postgresql.cnpg.io], resources: [clusters/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "mainstay.metadata" (list . "mainstay-cnpg") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: mainstay-cnpg}
subjects: [{kind: ServiceAccount, name: mainstay, namespace: {{ .Release.Namespace | quote }}}]
{{- end }}
