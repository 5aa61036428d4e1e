# All that the plugin needs in order to ask the agent about a render.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: belay-argocd-plugin
rules:
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: belay-argocd-plugin
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: belay-argocd-plugin
subjects:
  - kind: ServiceAccount
    name: argocd-repo-server
    namespace: argocd
