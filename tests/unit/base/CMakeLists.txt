belay_test(base belay_base)
