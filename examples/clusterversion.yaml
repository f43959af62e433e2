apiVersion: mainstay.dev/v1alpha1
kind: ClusterVersion
metadata:
  name: platform # reads <release dir>/platform/<version>/
spec:
  desiredUpdate:
    version: 1.0.0
