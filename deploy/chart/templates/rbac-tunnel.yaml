{{- if and .Values.features.tunnel (not (include "belay.hosted" .)) }}
# The API checks every caller itself, inside the tunnel.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: belay-tunnel, namespace: {{ include "belay.namespace" . | quote }}}
rules:
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["belay:metrics"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: belay-tunnel, namespace: {{ include "belay.namespace" . | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: belay-tunnel}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
