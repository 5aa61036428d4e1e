# Values for a cluster that Argo CD deploys to. deploy/argocd has the optional plugin.
#   helm install belay deploy/chart -n belay-system --create-namespace -f with-argocd.yaml
argocd:
  namespace: argocd
  # When Argo CD runs on a hub:
  # kubeconfigSecret: hub
  # clusterNames: [production, "https://production.example.com:6443"]
features:
  # Without it, a permitted Application whose objects must go in order stays until someone runs `belay delete`.
  unattended: true
protectSelf: true
journal:
  storageClassName: local-path
