belay_library(helm belay_base simdjson::simdjson PkgConfig::libdeflate PkgConfig::libyaml)
