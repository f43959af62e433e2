{{- $values := .Values -}}
{{- $karmada := include "mainstay.karmadaSecret" . -}}
apiVersion: apps/v1
kind: Deployment
{{ include "mainstay.metadata" (list . "mainstay" .Release.Namespace) }}
  {{- $reach := printf "%v:%v" ($values.certManager.enabled | ternary "cert-manager" "own") $values.ports.service }}
  {{- if $karmada }}
  {{- $reach = print $reach ":" (include "mainstay.karmadaURL" .) }}
  {{- end }}
  {{- $before := lookup "apps/v1" "Deployment" .Release.Namespace "mainstay" | dig "metadata" "annotations" "mainstay.dev/reach" $reach }}
  annotations:
    mainstay.dev/reach: {{ quote $reach }}
spec:
  # An old replica must outlast a new one that gets ready and then dies, or nobody is left to roll that back.
  minReadySeconds: 10
  strategy:
    {{- if ne $before $reach }}
    # Replicas that the API server must trust or call differently cannot serve side by side.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
    {{- else if $values.hostNetwork }}
    # An extra pod needs a node whose ports are free.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  {{- include "mainstay.workload" (list . "operator") | nindent 2 }}
      {{- if $karmada }}
      automountServiceAccountToken: false
      {{- else }}
      serviceAccountName: mainstay
      {{- end }}
      {{- $tolerations := $values.tolerations }}
      {{- if $values.hostNetwork }}
      hostNetwork: true
      # The cluster's DNS needs the network add-on too, but Karmada's kubeconfig names a Service.
      dnsPolicy: {{ empty $karmada | ternary "Default" "ClusterFirstWithHostNet" }}
      {{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/network-unavailable" "node-role.kubernetes.io/control-plane" "node.cilium.io/agent-not-ready" }}
      {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") }}
      {{- end }}
      {{- end }}
      tolerations: {{ toJson $tolerations }}
      containers:
        - {{ include "mainstay.container" . | indent 10 | trim }}
          resources: {{ toJson $values.resources }}
          args:
            - run
            - --enable={{ join "," $values.modules }}
            - --cni={{ $values.cni }}
            - --metrics-addr={{ $values.listenAddress }}:{{ $values.ports.metrics }}
            - --webhook-addr={{ $values.listenAddress }}:{{ $values.ports.webhook }}
            {{- if $karmada }}
            # Karmada copies other namespaces to every member cluster.
            - --namespace=karmada-system
            - {{ print "--webhook-url=" (include "mainstay.karmadaURL" .) | quote }}
            - --karmada-failure-policy={{ $values.karmada.failurePolicy }}
            {{- else }}
            - --namespace={{ .Release.Namespace }}
            - --webhook-service-port={{ $values.ports.service }}
            - --webhook-owner=mainstay
            {{- end }}
            {{- with ($values.karmada).version }}
            - --karmada-version={{ . }}
            {{- end }}
            - --shutdown-delay=5s
            {{- if $values.certManager.enabled }}
            - --tls-dir=/tls
            {{- end }}
            {{- if $values.registry.caConfigMap }}
            - --ca-file=/trust/ca.crt
            {{- end }}
            {{- range $values.registry.insecure }}
            - {{ print "--insecure-registry=" . | quote }}
            {{- end }}
            {{- range $values.registry.mirrors }}
            - {{ print "--registry-mirror=" . | quote }}
            {{- end }}
            {{- with $values.prometheusURL }}
            - {{ print "--prometheus-url=" . | quote }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- if $karmada }}
            - {name: KUBECONFIG, value: {{ print "/karmada/" $values.karmada.kubeconfigKey | quote }}}
            {{- end }}
            {{- with $values.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote $values.apiServer.port }}}
            {{- end }}
            {{- range $values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $values.ports.metrics }}}
            - {name: webhook, containerPort: {{ $values.ports.webhook }}}
          {{- $volumes := $values.extraVolumes }}
          {{- $mounts := $values.extraVolumeMounts }}
          {{- $sources := dict "releases" $values.releaseVolume }}
          {{- if $values.certManager.enabled }}
          {{- $_ := set $sources "tls" (dict "secret" (dict "secretName" "mainstay-serving")) }}
          {{- end }}
          {{- with $karmada }}
          {{- $_ := set $sources "karmada" (dict "secret" (dict "secretName" .)) }}
          {{- end }}
          {{- with $values.registry.caConfigMap }}
          {{- $_ := set $sources "trust" (dict "configMap" (dict "name" .)) }}
          {{- end }}
          {{- range $name, $source := $sources }}
          {{- if $source }}
          {{- $volumes = append $volumes (merge (dict "name" $name) $source) }}
          {{- $mounts = append $mounts (dict "name" $name "mountPath" (print "/" $name) "readOnly" true) }}
          {{- end }}
          {{- end }}
          volumeMounts: {{ toJson $mounts }}
      volumes: {{ toJson $volumes }}
---
apiVersion: v1
kind: Service
{{ include "mainstay.metadata" (list . "mainstay" .Release.Namespace) }}
spec:
  selector:
    {{- include "mainstay.selector" "operator" | nindent 4 }}
  ports:
    - {name: webhook, port: {{ $values.ports.service }}, targetPort: webhook}
    - {name: metrics, port: {{ $values.ports.metrics }}, targetPort: metrics}
---
{{ include "mainstay.budget" (list . "mainstay" .Release.Namespace "operator") }}
