apiVersion: v2
name: hooked
description: A ConfigMap, and a pre-delete Job that runs a script.
version: 1.0.0
