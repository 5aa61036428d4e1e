belay_test(http belay_http CURL::libcurl)
