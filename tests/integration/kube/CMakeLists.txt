belay_test(kube_cluster belay_kube)
