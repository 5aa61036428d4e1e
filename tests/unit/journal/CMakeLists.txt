belay_test(journal THREADS belay_core belay_journal)
