belay_test(apply belay_apply)
