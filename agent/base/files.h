// Whole-file reads and writes, the environment, and private scratch folders.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace belay {

// NotFound for a missing file, ResourceExhausted for one longer than `max_bytes`. Pipes work too.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, std::size_t max_bytes);

// Replaces `path` with a file of mode 0600. After a crash it holds the old bytes or the new, never a part.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view bytes);

// `otherwise` when the variable is unset or empty.
std::string GetEnv(const char* name, const std::string& otherwise = "");

// A new folder of mode 0700 under TMPDIR. The destructor removes it with all that it holds.
class TempDir {
 public:
  static absl::StatusOr<TempDir> Create();
  TempDir(TempDir&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  TempDir& operator=(TempDir&& other) noexcept;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }

 private:
  explicit TempDir(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace belay
