belay_test(http THREADS belay_http CURL::libcurl)
