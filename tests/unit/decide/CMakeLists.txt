belay_test(decide belay_decide ${RAPIDCHECK})
