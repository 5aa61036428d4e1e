belay_test(journal belay_journal)
