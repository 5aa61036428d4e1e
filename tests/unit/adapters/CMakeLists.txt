belay_test(adapters belay_adapters)
