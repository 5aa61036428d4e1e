apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: orders.example.com
  annotations: {helm.sh/resource-policy: keep}
spec:
  group: "example
    .com"
# A comment.
  names: {kind: Order}
status:
  storedVersions: []
