// The Helm program, run in a private folder with nothing of this process's environment but its network's.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <filesystem>
#include <stop_token>

#include "agent/base/files.h"
#include "agent/kube/client.h"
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
};

class HelmProgram {
 public:
  // Where Helm looks for registry credentials, within the folder.
  static constexpr std::string_view kRegistriesFile = "registries.json";

  static absl::StatusOr<HelmProgram> Create(const std::string& program);

  // Helm's working folder.
  const std::filesystem::path& folder() const { return folder_.path(); }
  // Writes a file below the folder. `path` must be safe.
  absl::Status Write(const std::filesystem::path& path, std::string_view bytes) const;

  // Keeps `text` out of errors: wherever it appears, or only where it is quoted.
  void Conceal(std::string text);
  void ConcealQuoted(const std::string& text);

  // Helm's standard output. When Helm fails, the code is Unknown and the message is Helm's.
  absl::StatusOr<std::string> Run(const HelmCall& call) const;
  // True from Helm 4 on.
  absl::StatusOr<bool> HasServerSideApply() const;

 private:
  HelmProgram(std::string program, TempDir folder)
      : program_(std::move(program)), folder_(std::move(folder)) {}
  absl::Status WriteKubeconfig(const kube::Client& client) const;
  std::string Explain(std::string_view errors) const;

  std::string program_;
  TempDir folder_;
  std::vector<std::string> concealed_;
};

// Whether the message of `status` holds any of `phrases`.
bool Mentions(const absl::Status& status, std::initializer_list<std::string_view> phrases);

// Gives a failure of Helm's the code that its message suggests, or else `otherwise`. Others pass unchanged.
absl::Status Classified(const absl::Status& status, absl::StatusCode otherwise);

// Brings a chart into Helm's private folder, once, so that a plan and its run read the same bytes.

inline constexpr std::size_t kMaxChartBytes = std::size_t{16} << 20;
inline constexpr std::size_t kMaxChartFiles = 10'000;

// The chart's path within the folder: an archive or a folder.
absl::StatusOr<std::string> FetchChart(HelmProgram& helm, const v1::Chart& chart);

// Helm follows a values.schema.json's references to any file or address, with the rights of its process.
// Whether a schema of the chart at `path` (an archive or a folder), or of a subchart, refers outside itself.
// InvalidArgument for an archive or a schema that Helm might read differently.
absl::StatusOr<bool> SchemaRefersOutside(const std::filesystem::path& path);

}  // namespace belay::operations
