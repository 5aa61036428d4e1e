# Values for an agent in a management cluster, which guards a hosted control plane that may have no nodes.
#   helm install belay-tenant1 deploy/chart -n tenant1 -f hosted.yaml
hosted:
  kubeconfigSecret: tenant1-kubeconfig
  # With Sveltos, name the cluster instead, and belay also reads what Sveltos wants:
  # sveltosCluster: capi/tenant1/tenant1
protectSelf: true
journal:
  storageClassName: local-path
