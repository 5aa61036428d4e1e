# Builds with sanitizers, for scripts/sanitize and scripts/fuzz, or for running the agent by hand.
set(BELAY_SANITIZE "" CACHE STRING "The value for -fsanitize, such as address,undefined or thread")
option(BELAY_FUZZ "Instrument everything for libFuzzer, and link tests/fuzz with it (needs Clang)" OFF)

if(BELAY_SANITIZE)
  add_compile_options(-fsanitize=${BELAY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${BELAY_SANITIZE})
  # Clang's warnings are errors here, -Wthread-safety among them. These come from Debian's headers or from ccache.
  add_compile_options(-Wno-deprecated-builtins -Wno-deprecated-declarations -Wno-deprecated-literal-operator
                      -Wno-nullability-completeness -Wno-unused-command-line-argument)
endif()
if(BELAY_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()
