# Compiler and linker settings shared by every target.
option(BELAY_PRECOMPILE "Precompile the common headers (clang-tidy needs this off)" ON)

find_program(CCACHE ccache)
if(CCACHE)
  # Without these allowances ccache passes over every file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()
find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()

# Designated initializers leave fields to their defaults on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers -fstack-protector-strong)
# GCC 12 reports both falsely inside std::string and std::optional at -O2 (GCC bugs 105329, 80635).
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-ffunction-sections;-fdata-sections>")
add_link_options(-Wl,--as-needed -Wl,--gc-sections -Wl,-z,relro,-z,now)
include_directories(${PROJECT_SOURCE_DIR})
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>)
# ccache hands out a precompiled header whose sources may have other timestamps by now.
add_compile_options("$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
