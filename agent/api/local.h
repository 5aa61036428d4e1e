// The API served inside the calling process, with its own rights and a local journal, for use with no agent.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <memory>
#include <string>

#include "agent/kube/client.h"

namespace grpc {
class Channel;
}

namespace belay::api {

class LocalService {
 public:
  // Makes no request. Several processes may share `journal_dir`, which is created when absent.
  static absl::StatusOr<std::unique_ptr<LocalService>> Start(const kube::Client& client,
                                                             const std::filesystem::path& journal_dir,
                                                             const std::string& helm);
  // Cancels the operations that are running, and waits for them.
  virtual ~LocalService() = default;

  // Needs no credentials.
  virtual std::shared_ptr<grpc::Channel> channel() = 0;
};

}  // namespace belay::api
