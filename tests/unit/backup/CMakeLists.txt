belay_test(backup belay_backup)
