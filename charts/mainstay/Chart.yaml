apiVersion: v2
name: mainstay
description: A Kubernetes operator that installs, upgrades and holds a cluster's base layer
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
