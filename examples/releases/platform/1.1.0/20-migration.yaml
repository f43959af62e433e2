# Stage 30 starts only once this Job is complete.
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  namespace: platform
spec:
  ttlSecondsAfterFinished: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: busybox:1.37
          command: [echo, migrated]
