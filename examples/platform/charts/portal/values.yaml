image: nginx:1.27
replicas: 1
banner: ""
