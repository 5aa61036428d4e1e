// Whole-file reads and writes, the environment, and private scratch folders.
#pragma once

#include <absl/status/statusor.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>

#include "agent/model/common.h"

namespace belay {

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

  // Shorter than `size` only at the end of the file. A failure of either leaves its cause in errno.
  std::optional<std::string> ReadUpTo(std::size_t size) const {
    std::string bytes;
    for (std::array<char, 16384> buffer{}; bytes.size() < size;) {
      const ssize_t count = read(fd_, buffer.data(), std::min(buffer.size(), size - bytes.size()));
      if (count == 0) break;
      if (count < 0 && errno != EINTR) return std::nullopt;
      if (count > 0) bytes.append(buffer.data(), count);
    }
    return bytes;
  }
  bool WriteAll(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(fd_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) bytes.remove_prefix(written);
    }
    return true;
  }

 private:
  int fd_;
};

// NotFound for a missing file, ResourceExhausted for one longer than `max_bytes`. Pipes work too.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, std::size_t max_bytes);

// Replaces `path` with a file of mode 0600. After a crash it holds the old bytes or the new, never a part.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view bytes);

std::map<std::string, std::string> ReadEnvironment();
// `otherwise` when the variable is unset or empty.
std::string GetEnv(const char* name, const std::string& otherwise = "");

// A new folder of mode 0700 under TMPDIR. It goes, with all that it holds, when the last copy does.
class TempDir {
 public:
  // Calls RemoveAbandoned too.
  static absl::StatusOr<TempDir> Create();
  // Removes this user's folders whose process was killed.
  static void RemoveAbandoned();

  const std::filesystem::path& path() const { return *path_; }

 private:
  std::shared_ptr<const std::filesystem::path> path_;
};

// A file that is on no disk and in no folder, so that no way of ending the process leaves it behind. Where
// /proc is not mounted, as in a bare chroot, it has to be a file in a TempDir.
class MemoryFile {
 public:
  static absl::StatusOr<MemoryFile> Create(std::string_view bytes = "");

  const Descriptor& descriptor() const { return file_; }
  // Opens the file anew: in this process, and in a child that has the descriptor (Command::descriptors).
  const std::string& path() const { return path_; }
  std::size_t size() const;
  absl::StatusOr<std::string> Read() const;

 private:
  std::optional<TempDir> folder_;
  Descriptor file_;
  std::string path_;
};

}  // namespace belay
