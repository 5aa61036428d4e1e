belay_test(kube_cluster THREADS belay_kube)
