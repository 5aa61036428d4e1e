belay_library(kube belay_base belay_helm belay_model CURL::libcurl simdjson::simdjson)
