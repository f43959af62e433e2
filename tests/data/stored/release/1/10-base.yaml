apiVersion: v1
kind: Namespace
metadata: {name: stored}
---
apiVersion: v1
kind: Secret
metadata: {name: held, namespace: stored}
stringData: {key: value}
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: stored}
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: task, image: task}]
