belay_test(journal THREADS belay_journal)
