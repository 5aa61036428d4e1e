belay_library(http belay_base Boost::headers OpenSSL::SSL)
