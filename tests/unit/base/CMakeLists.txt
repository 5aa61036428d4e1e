belay_test(base THREADS belay_base)
