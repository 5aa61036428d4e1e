find_package(ZLIB REQUIRED)
belay_library(apply belay_operations ZLIB::ZLIB)
# dtl 1.20 has a template member that cannot compile. Nothing uses it, but Clang 19 and later check it anyway.
target_compile_options(belay_apply PRIVATE "$<$<CXX_COMPILER_ID:Clang>:-fdelayed-template-parsing;-Wno-delayed-template-parsing-in-cxx20>")
