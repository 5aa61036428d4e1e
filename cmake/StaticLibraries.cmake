# Links Debian's static archives in place of some seventy shared libraries, whose loading was most of a command's
# start-up and a fifth of an agent's memory. Only the link line changes. Debian's security updates to them reach belay
# when it is built again. These stay shared, and scripts/archive ships them:
#
#   fmt, spdlog, simdjson, Prometheus, Kerberos   Debian has no archives of them
#   libstdc++ and glibc                           those need them
#   libcurl's small helpers                       they cost little, and some are under the LGPL
option(BELAY_STATIC "Link gRPC, Protobuf, Abseil, OpenSSL, libcurl and SQLite statically" ON)
if(NOT BELAY_STATIC OR BELAY_SANITIZE OR BELAY_FUZZ)
  return()
endif()

get_directory_property(imported IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "^(absl|c-ares|CURL|gRPC|OpenSSL|protobuf|SQLite|ZLIB)::")
foreach(target ${imported})
  # Debian's CMake packages have one configuration, None.
  foreach(property IMPORTED_LOCATION IMPORTED_LOCATION_RELEASE IMPORTED_LOCATION_NONE)
    get_target_property(location ${target} ${property})
    if(location MATCHES "^(.*)\\.so[.0-9]*$")
      set_target_properties(${target} PROPERTIES ${property} ${CMAKE_MATCH_1}.a)
    endif()
  endforeach()
endforeach()

foreach(name deflate re2 ssh2 yaml)
  find_library(${name}_ARCHIVE lib${name}.a REQUIRED)
endforeach()
set_property(TARGET PkgConfig::libdeflate PROPERTY INTERFACE_LINK_LIBRARIES ${deflate_ARCHIVE})
set_property(TARGET PkgConfig::libyaml PROPERTY INTERFACE_LINK_LIBRARIES ${yaml_ARCHIVE})
set_property(TARGET re2::re2 PROPERTY INTERFACE_LINK_LIBRARIES ${re2_ARCHIVE})

# An archive does not name the libraries that it needs.
set_property(TARGET protobuf::libprotobuf APPEND PROPERTY INTERFACE_LINK_LIBRARIES $<LINK_ONLY:ZLIB::ZLIB>)
set_property(TARGET CURL::libcurl APPEND PROPERTY INTERFACE_LINK_LIBRARIES
  ${ssh2_ARCHIVE} $<LINK_ONLY:OpenSSL::SSL> $<LINK_ONLY:ZLIB::ZLIB> -l:libbrotlidec.so.1 -l:libgssapi_krb5.so.2
  -l:libidn2.so.0 -l:libnghttp2.so.14 -l:libpsl.so.5 -l:libzstd.so.1)

# LDAP and RTMP would bring GnuTLS and ten more libraries. With HTTP's entry in their places in libcurl's table of
# protocols, they are not linked, and their URLs are refused as unsupported. Should libcurl rename these, the link fails.
foreach(protocol ldap ldaps rtmp rtmpe rtmps rtmpt rtmpte rtmpts)
  set_property(TARGET CURL::libcurl APPEND PROPERTY INTERFACE_LINK_OPTIONS
    LINKER:--defsym=Curl_handler_${protocol}=Curl_handler_http)
endforeach()
