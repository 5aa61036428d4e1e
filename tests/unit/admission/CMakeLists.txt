belay_test(admission belay_admission)
