apiVersion: v1
kind: Pod
metadata:
  name: shop
  namespace: default
  labels: {app: shop}
spec:
  containers:
    - name: shop
      image: nginx:1.28
