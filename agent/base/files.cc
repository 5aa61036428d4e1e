#include "agent/base/files.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>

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
  std::optional<std::string> bytes = file.valid() ? file.ReadUpTo(max_bytes + 1) : std::nullopt;
  if (!bytes) return Failure("read", path);
  if (bytes->size() <= max_bytes) return *std::move(bytes);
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

std::map<std::string, std::string> ReadEnvironment() {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry)
    variables.insert(std::pair<std::string, std::string>(absl::StrSplit(*entry, absl::MaxSplits('=', 1))));
  return variables;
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
  TempDir made;
  made.path_ = {new std::filesystem::path(name), [](const std::filesystem::path* path) {
                  std::error_code ignored;
                  std::filesystem::remove_all(*std::unique_ptr<const std::filesystem::path>(path), ignored);
                }};
  return made;
}

}  // namespace belay
