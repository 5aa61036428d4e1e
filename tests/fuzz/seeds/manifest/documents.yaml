---
# Source: café.yaml
apiVersion: "apps/v1"  # A comment.
kind: StatefulSet
metadata:
  name: db
  annotations:
    helm.sh/resource-policy: keep
spec:
  volumeClaimTemplates:
  - spec: {}
  text: |
    two
    lines
--- # Another.
{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n"}}
...
