image: busybox:1.37
replicas: 1
greeting: hello
auth: {password: ""}
generateKey: false
