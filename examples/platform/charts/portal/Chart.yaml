apiVersion: v2
name: portal
version: 1.0.0
