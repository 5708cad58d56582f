apiVersion: v2
name: shuffled
description: A shuffle daemon on each worker node
version: 0.1.0
appVersion: 0.1.0
