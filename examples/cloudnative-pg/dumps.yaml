apiVersion: mainstay.dev/v1alpha1
kind: PostgresSidecar
metadata:
  name: dumps
spec:
  containers:
    - name: dumps
      image: ghcr.io/cloudnative-pg/postgresql:17
      command: [sh, -c]
      args:
        - |
          # It stops when told to, and never otherwise.
          trap 'exit 0' TERM
          while true; do
            pause=10
            if [ "$(psql -Atc 'SELECT pg_is_in_recovery()')" = f ]; then
              pg_dump --format=custom --file="/dumps/$CLUSTER.new" app && mv "/dumps/$CLUSTER.new" "/dumps/$CLUSTER.dump"
              pause=3600
            fi
            sleep $pause & wait
          done
      env:
        - {name: PGHOST, value: /controller/run}
        - name: CLUSTER
          valueFrom: {fieldRef: {fieldPath: "metadata.labels['cnpg.io/cluster']"}}
      resources:
        requests: {cpu: 10m, memory: 128Mi}
        limits: {memory: 128Mi}
      volumeMounts:
        - {name: scratch-data, mountPath: /controller}
        - {name: dumps, mountPath: /dumps}
  volumes:
    - name: dumps
      persistentVolumeClaim: {claimName: dumps}
