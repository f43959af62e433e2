apiVersion: v2
name: shop
version: 1.0.0
description: Has the habits of real charts.
