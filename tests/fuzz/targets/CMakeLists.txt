belay_library(fuzz_targets belay_helm belay_journal belay_kube)
if(BELAY_FUZZ)
  # The rest of the admission takes minutes to instrument, and no target runs it.
  target_sources(belay_fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/agent/admission/review.cc)
else()
  target_link_libraries(belay_fuzz_targets PUBLIC belay_admission)
  belay_skip_optimising(belay_fuzz_targets)
endif()
