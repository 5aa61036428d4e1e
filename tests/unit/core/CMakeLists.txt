belay_test(core belay_core ${RAPIDCHECK})
