belay_test(cli belay_cli)
