apiVersion: apps/v1
kind: Deployment
metadata:
  name: portal
  namespace: platform
spec:
  replicas: ${replicas}
  selector:
    matchLabels: {app: portal}
  template:
    metadata:
      labels: {app: portal}
    spec:
      serviceAccountName: portal
      containers:
        - name: portal
          image: nginx:1.27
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
  namespace: platform
spec:
  selector: {app: portal}
  ports:
    - port: 80
