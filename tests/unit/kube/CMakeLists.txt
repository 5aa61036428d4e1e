belay_test(kube THREADS belay_kube)
