# Run on every build. It leaves OUTPUT untouched, so that nothing is compiled, unless the commit has changed.
execute_process(COMMAND git rev-parse --short=12 HEAD WORKING_DIRECTORY ${SOURCE}
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
namespace belay::cli {
extern const char* const kVersion = "@VERSION@";
extern const char* const kCommit = "@commit@";
}
]])
