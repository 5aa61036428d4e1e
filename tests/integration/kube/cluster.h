// A fixture with a namespace of its own on the API server that BELAY_TEST_KUBECONFIG names.
#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/kube/client.h"
#include "agent/kube/object.h"

#define ASSERT_OK(status) ASSERT_EQ(status, absl::OkStatus())
#define EXPECT_OK(status) EXPECT_EQ(status, absl::OkStatus())

namespace belay::kube {

// The limit only ends a test that has failed.
inline std::chrono::steady_clock::time_point Patience() {
  return std::chrono::steady_clock::now() + std::chrono::seconds(90);
}

template <typename Condition>
bool Eventually(const Condition& holds) {
  for (const auto deadline = Patience(); !holds();
       std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

class Cluster : public testing::Test {
 protected:
  void SetUp() override {
    const char* kubeconfig = std::getenv("BELAY_TEST_KUBECONFIG");
    if (kubeconfig == nullptr) GTEST_SKIP() << "BELAY_TEST_KUBECONFIG is not set; scripts/test sets it";
    client_.emplace(LoadConfig({.kubeconfig = kubeconfig}).value());
    Own({"", "v1", "namespaces", "", ns_}, nlohmann::json::object());
  }

  void TearDown() override {
    for (const Target& target : owned_) client().Delete(target).IgnoreError();
  }

  const Client& client() const { return *client_; }

  // Creates a cluster-scoped object that goes when the test ends.
  void Own(const Target& target, nlohmann::json object) {
    object["metadata"]["name"] = target.name;
    ASSERT_OK(client().Create(target, object).status());
    owned_.push_back(target);
  }

  nlohmann::json AddMap(const std::string& name) const {
    return client()
        .Create(maps_,
                {{"metadata", {{"name", name}, {"labels", {{"test", "yes"}}}}}, {"data", {{"k", "}\""}}}})
        .value();
  }

  const std::string ns_ = "kube-test-" + RandomHex(4);
  const Target maps_{"", "v1", "configmaps", ns_};

 private:
  std::optional<Client> client_;
  std::vector<Target> owned_;
};

}  // namespace belay::kube
