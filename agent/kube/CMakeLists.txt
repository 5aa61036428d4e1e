belay_library(kube belay_base belay_model CURL::libcurl simdjson::simdjson yaml-cpp)
