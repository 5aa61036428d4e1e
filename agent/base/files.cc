#include "agent/base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "agent/base/descriptor.h"
#include "agent/base/status.h"

namespace belay {
namespace {

absl::Status Failure(std::string_view action, const std::filesystem::path& path) {
  const int cause = errno;
  return absl::ErrnoToStatus(cause, fmt::format("cannot {} {}", action, path.string()));
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, std::size_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return Failure("read", path);
  std::string bytes;
  std::array<char, 16384> buffer{};
  while (bytes.size() <= max_bytes) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) return Failure("read", path);
    if (count > 0) bytes.append(buffer.data(), count);
  }
  return ResourceExhausted("{} is longer than the limit of {} bytes", path.string(), max_bytes);
}

absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view bytes) {
  std::string draft = path.string() + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file.valid()) return Failure("write", path);
  if (!file.WriteAll(bytes) || fsync(file.get()) != 0 || std::rename(draft.c_str(), path.c_str()) != 0) {
    absl::Status failure = Failure("write", path);
    unlink(draft.c_str());
    return failure;
  }
  // The rename is durable only once the folder is.
  const std::filesystem::path parent = path.has_parent_path() ? path.parent_path() : ".";
  const Descriptor folder(open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid() || fsync(folder.get()) != 0) return Failure("sync", parent);
  return absl::OkStatus();
}

std::string GetEnv(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): belay never sets a variable.
  return value == nullptr || *value == '\0' ? otherwise : value;
}

absl::StatusOr<TempDir> TempDir::Create() {
  std::error_code error;
  const std::filesystem::path root = std::filesystem::temp_directory_path(error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot use the temporary folder (TMPDIR)");
  std::string name = (root / "belay-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) return Failure("make a folder in", root);
  return TempDir(name);
}

TempDir& TempDir::operator=(TempDir&& other) noexcept {
  path_.swap(other.path_);
  return *this;
}

TempDir::~TempDir() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

}  // namespace belay
