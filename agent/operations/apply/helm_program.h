// The Helm program, run in a private folder with nothing of this process's environment but its network's.
// The folder holds Helm's caches. Charts, values and the caller's credentials reach it as files in memory.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <filesystem>
#include <stop_token>

#include "agent/base/files.h"
#include "agent/kube/client.h"
#include "agent/operations/apply/redactor.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

struct HelmCall {
  std::vector<std::string> verb;
  std::vector<std::string> flags;     // Each is one word: "--flag" or "--flag=value".
  std::vector<std::string> operands;  // Never read as flags.
  std::string input;
  // The client whose rights Helm gets. With none it can reach no cluster.
  const kube::Client* client = nullptr;
  std::optional<std::chrono::milliseconds> timeout;
  std::stop_token stop;
  bool changes = false;  // It changes a release.
};

class HelmProgram {
 public:
  static absl::StatusOr<HelmProgram> Create(const std::string& program);

  // Helm's working folder.
  const std::filesystem::path& folder() const { return folder_.path(); }
  // Gives every later run a file, and returns its path. Errors call it `name`.
  std::string Add(std::string name, MemoryFile file);
  absl::StatusOr<std::string> Add(std::string name, std::string_view bytes);
  // `config` is in the format of Docker's config.json.
  absl::Status SetRegistryLogins(std::string_view config);

  Redactor& redactor() { return redactor_; }

  // Helm's standard output. When Helm fails, the code is Unknown and the message is Helm's. It is
  // ResourceExhausted when Helm takes too much memory or prints too much.
  absl::StatusOr<MemoryFile> Run(const HelmCall& call) const;
  // True from Helm 4 on.
  absl::StatusOr<bool> HasServerSideApply() const;

 private:
  HelmProgram(std::string program, TempDir folder)
      : program_(std::move(program)), folder_(std::move(folder)) {}
  std::string Explain(std::string_view errors) const;

  std::string program_;
  TempDir folder_;
  std::vector<std::pair<std::string, MemoryFile>> files_;
  std::string registry_logins_;  // A path, or empty.
  Redactor redactor_;
};

// Whether the message of `status` holds any of `phrases`.
bool Mentions(const absl::Status& status, std::initializer_list<std::string_view> phrases);

// Gives a failure of Helm's the code that its message suggests, or else `otherwise`. Others pass unchanged.
absl::Status Classified(const absl::Status& status, absl::StatusCode otherwise);

// Gives Helm a chart, once, so that a plan and its run read the same bytes.

inline constexpr std::size_t kMaxChartBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMaxChartFiles = 10'000;

// The path of the chart's archive, for Helm and for this process.
absl::StatusOr<std::string> FetchChart(HelmProgram& helm, const v1::Chart& chart);

// Helm follows a values.schema.json's references to any file or address, with the rights of its process.
// Whether a schema of the chart whose archive is at `path`, or of a subchart, refers outside itself.
// InvalidArgument for an archive or a schema that Helm might read differently.
absl::StatusOr<bool> SchemaRefersOutside(const std::filesystem::path& path);

}  // namespace belay::operations
