{{- with .Values.hosted.sveltosCluster }}
{{- $namespace := index (splitList "/" .) 1 }}
{{- $name := include "belay.clusterName" $ }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [config.projectsveltos.io], resources: [clusterprofiles], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  {{- include "belay.subjects" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ quote $namespace }}}
rules:
  - {apiGroups: [config.projectsveltos.io], resources: [profiles, clustersummaries], verbs: [get, list, watch]}
  - {apiGroups: [lib.projectsveltos.io], resources: [sveltosclusters], verbs: [get, list, watch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get, list, watch]}
  # The cluster's own object says which Secret holds its kubeconfig.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: {{ quote $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  {{- include "belay.subjects" $ | nindent 2 }}
{{- end }}
