belay_test(api_cluster belay_api)
