#include <gtest/gtest.h>

#include <cstdlib>

#include "agent/kube/proxy.h"

namespace belay::kube {
namespace {

TEST(ProxyFor, SparesWhatGoSpares) {
  struct Case {
    const char* no_proxy;
    const char* host;
    bool proxied;
  };
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs.
  setenv("HTTPS_PROXY", "proxy.test:3128", 1);
  for (const auto& [no_proxy, host, proxied] : {Case{"other.test", "api.example.test", true},
                                                {"example.test", "API.example.test", false},
                                                {"example.test", "notexample.test", true},
                                                {".example.test", "example.test", true},
                                                {"*.example.test", "api.example.test", false},
                                                {"example.test:6443", "example.test", false},
                                                {"example.test:443", "example.test", true},
                                                {"a, 10.0.0.0/8", "10.1.2.3", false},
                                                {"10.0.0.0/16", "10.1.2.3", true},
                                                {"fd00::/8", "[fd00::1]", false},
                                                {"[fd00::1]:6443", "[fd00::1]", false},
                                                {"a,*", "example.test", false},
                                                {"a", "localhost", false},
                                                {"a", "[::1]", false}}) {
    setenv("NO_PROXY", no_proxy, 1);
    EXPECT_EQ(ProxyFor("https", host, "6443"), proxied ? "http://proxy.test:3128" : "")
        << no_proxy << " " << host;
  }
  unsetenv("HTTPS_PROXY");
  unsetenv("NO_PROXY");
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace
}  // namespace belay::kube
