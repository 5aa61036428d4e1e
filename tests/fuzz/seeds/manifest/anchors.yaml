apiVersion: &v v1
kind: SecretList
items:
- metadata: &m {name: a, namespace: other}
- apiVersion: *v
  kind: Pod
  metadata: {<<: [*m, {b: c}], name: b}
