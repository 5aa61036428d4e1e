apiVersion: v2
name: belay
description: Keeps Helm releases from being removed unless someone asked, and then removes them completely.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
