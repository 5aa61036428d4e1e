belay_test(helm belay_helm)
