{{- if has "cnpg" .Values.modules }}
{{- $values := .Values }}
{{- $namespace := $values.cnpg.namespace -}}
# These pods have no token, and need neither the API server nor the leader.
apiVersion: apps/v1
kind: Deployment
{{ include "mainstay.metadata" (list . "mainstay-plugin" $namespace) }}
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- include "mainstay.workload" (list . "plugin") | nindent 2 }}
      automountServiceAccountToken: false
      tolerations: {{ toJson $values.tolerations }}
      {{- if not $values.affinity }}
      # Failover stops while no plugin pod answers, so one lost node must not take them all.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "mainstay.selector" "plugin" | nindent 14 }}
      {{- end }}
      containers:
        - {{ include "mainstay.container" . | indent 10 | trim }}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 256Mi}
          args:
            - run
            - --plugin-only
            - --plugin-addr={{ $values.listenAddress }}:{{ $values.cnpg.port }}
            - --plugin-tls-dir=/server
            - --plugin-client-ca=/client/ca.crt
            - --metrics-addr={{ $values.listenAddress }}:{{ $values.ports.metrics }}
            - --shutdown-delay=5s
          ports:
            - {name: metrics, containerPort: {{ $values.ports.metrics }}}
            - {name: plugin, containerPort: {{ $values.cnpg.port }}}
          volumeMounts:
            - {name: server, mountPath: /server, readOnly: true}
            - {name: client, mountPath: /client, readOnly: true}
      volumes:
        - {name: server, secret: {secretName: mainstay-plugin-server}}
        - {name: client, secret: {secretName: mainstay-plugin-client, items: [{key: ca.crt, path: ca.crt}]}}
---
apiVersion: v1
kind: Service
{{ include "mainstay.metadata" (list . "mainstay-plugin" $namespace) }}
    cnpg.io/pluginName: sidecar.mainstay.dev
  annotations:
    cnpg.io/pluginPort: {{ $values.cnpg.port | quote }}
    cnpg.io/pluginServerSecret: mainstay-plugin-server
    cnpg.io/pluginClientSecret: mainstay-plugin-client
spec:
  selector:
    {{- include "mainstay.selector" "plugin" | nindent 4 }}
  ports:
    - {name: plugin, port: {{ $values.cnpg.port }}, targetPort: plugin}
    - {name: metrics, port: {{ $values.ports.metrics }}, targetPort: metrics}
---
{{ include "mainstay.budget" (list . "mainstay-plugin" $namespace "plugin") }}
{{- if not (or $values.cnpg.existingSecrets $values.certManager.enabled) }}
{{- if not (lookup "v1" "Namespace" "" "kube-system") }}
{{- fail "cnpg: with no cluster to ask, each render would replace the plugin's certificates; set certManager.enabled or cnpg.existingSecrets" }}
{{- end }}
{{- range list "mainstay-plugin-server" "mainstay-plugin-client" }}
---
apiVersion: v1
kind: Secret
{{ include "mainstay.metadata" (list $ . $namespace) }}
type: kubernetes.io/tls
{{- with lookup "v1" "Secret" $namespace . }}
data: {{ toJson .data }}
{{- else }}
{{- /* Each has a CA of its own, whose key is thrown away. */}}
{{- $authority := genCA . 3650 }}
{{- $issued := genSignedCert "mainstay-plugin" nil (list "mainstay-plugin") 3650 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $issued.Cert }}
  tls.key: {{ b64enc $issued.Key }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
