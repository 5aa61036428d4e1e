belay_test(kube belay_kube)
