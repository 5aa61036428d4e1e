# What scripts/archive adds to belay, so that it runs on any Linux. Sanitizers cannot be linked statically.
if(BELAY_SANITIZE OR BELAY_FUZZ)
  return()
endif()

add_executable(belay_launcher launcher.cc)
target_link_options(belay_launcher PRIVATE -static)
add_library(belay_host MODULE host.cc)
# belay_host calls the OpenSSL that is linked into belay.
target_link_options(belay PRIVATE LINKER:--export-dynamic-symbol=OPENSSL_init_crypto)
add_dependencies(belay belay_launcher belay_host)
