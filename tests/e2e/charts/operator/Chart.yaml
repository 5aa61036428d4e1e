apiVersion: v2
name: operator
version: 1.0.0
description: A chart whose only data is in crds/, where Helm leaves no ownership mark
