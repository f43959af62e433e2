apiVersion: v1
kind: ConfigMap
metadata:
  name: portal-pages
data:
  index.html: Welcome to the platform.
{{- with .Values.banner }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: launch-banner
data:
  text: {{ quote . }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: portal
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: portal}
  template:
    metadata:
      labels: {app: portal}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: portal
          image: {{ .Values.image }}
          ports:
            - containerPort: 80
          volumeMounts:
            - {name: pages, mountPath: /usr/share/nginx/html}
      volumes:
        - name: pages
          configMap: {name: portal-pages}
---
apiVersion: v1
kind: Service
metadata:
  name: portal
spec:
  selector: {app: portal}
  ports:
    - port: 80
