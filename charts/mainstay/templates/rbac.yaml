{{- if not (include "mainstay.karmadaSecret" .) -}}
{{- $modules := .Values.modules -}}
# An uninstall deletes rights before the pods have stopped. These three objects stay, so that the leader can still hand
# the Lease over, and the next install need not wait for it to run out.
apiVersion: v1
kind: ServiceAccount
{{ include "mainstay.metadata" (list . "mainstay" .Release.Namespace) }}
  annotations: {helm.sh/resource-policy: keep}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "mainstay.metadata" (list . "mainstay-handover" .Release.Namespace) }}
  annotations: {helm.sh/resource-policy: keep}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mainstay], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "mainstay.metadata" (list . "mainstay-handover" .Release.Namespace) }}
  annotations: {helm.sh/resource-policy: keep}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mainstay-handover}
subjects: [{kind: ServiceAccount, name: mainstay, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "mainstay.metadata" (list . "mainstay" .Release.Namespace) }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mainstay], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [services], resourceNames: [mainstay], verbs: [list, watch]}
  {{- if not .Values.certManager.enabled }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [mainstay-webhook-tls], verbs: [list, watch, update]}
  {{- end }}
---
# It also owns the two webhook configurations, so that they go with the chart even if no pod is running.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "mainstay.metadata" (list . "mainstay") }}
rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [mainstay], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [mainstay]
    verbs: [list, watch, create, patch, delete]
  {{- if has "subnets" $modules }}
  - {apiGroups: [mainstay.dev], resources: [subnets, podsubnettopologyspreadtables], verbs: [list, watch]}
  - {apiGroups: [mainstay.dev], resources: [podsubnettopologyspreads], verbs: [list, watch, create, update, patch, delete]}
  - apiGroups: [mainstay.dev]
    resources: [subnets/status, podsubnettopologyspreads/status, podsubnettopologyspreadtables/status]
    verbs: [patch]
  # Where owner references are checked, a Table's children and CCE's copies need these.
  - {apiGroups: [mainstay.dev], resources: [podsubnettopologyspreadtables/finalizers, podsubnettopologyspreads/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [pods, nodes, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  # Takes the scheduling gate off a pod, and deletes one that is stranded if its controller will make another.
  - {apiGroups: [""], resources: [pods], verbs: [patch, delete]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- if eq .Values.cni "calico" }}
  - {apiGroups: [crd.projectcalico.org], resources: [ippools, ipamblocks, ipreservations, ipamconfigs], verbs: [list, watch]}
  - {apiGroups: [projectcalico.org], resources: [ippools, ipamblocks, ipreservations, ipamconfigurations], verbs: [list, watch]}
  {{- else if eq .Values.cni "cilium" }}
  - {apiGroups: [cilium.io], resources: [ciliumpodippools, ciliumnodes], verbs: [list, watch]}
  {{- else if eq .Values.cni "kube-ovn" }}
  - {apiGroups: [kubeovn.io], resources: [subnets, ips, ippools], verbs: [list, watch]}
  {{- else if eq .Values.cni "spiderpool" }}
  - {apiGroups: [spiderpool.spidernet.io], resources: [spiderippools, spiderreservedips], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  {{- else if eq .Values.cni "cce" }}
  - {apiGroups: [mainstay.dev], resources: [subnets], verbs: [create, patch]}
  - {apiGroups: [cce.io, cce.baidubce.com], resources: [subnets], verbs: [list, watch, create, patch]}
  - {apiGroups: [cce.io, cce.baidubce.com], resources: [podsubnettopologyspreads], verbs: [list, watch, create, update]}
  - {apiGroups: [cce.io], resources: [workloadendpoints], verbs: [list, watch]}
  - {apiGroups: [cce.baidubce.com], resources: [cceendpoints], verbs: [list, watch]}
  {{- end }}
  {{- end }}
  {{- if has "rancher" $modules }}
  - {apiGroups: [management.cattle.io], resources: [clusters, features, podsecurityadmissionconfigurationtemplates], verbs: [list, watch]}
  - {apiGroups: [rke.cattle.io], resources: [etcdsnapshots], verbs: [list, watch]}
  - {apiGroups: [provisioning.cattle.io], resources: [clusters], verbs: [get, list, watch]}
  # Pod Security Secrets and S3 credentials are in whatever namespaces hold clusters.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "mainstay.metadata" (list . "mainstay" .Release.Namespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mainstay}
subjects: [{kind: ServiceAccount, name: mainstay, namespace: {{ .Release.Namespace | quote }}}]
{{- $roles := dict "mainstay" "mainstay" }}
{{- /* A release may hold any kind, RBAC included. */}}
{{- if has "releases" $modules }}
{{- $_ := set $roles "mainstay-releases" "cluster-admin" }}
{{- end }}
{{- range $name, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "mainstay.metadata" (list $ $name) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects: [{kind: ServiceAccount, name: mainstay, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
{{- end }}
