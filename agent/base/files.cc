#include "agent/base/files.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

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

constexpr std::string_view kTempDirPrefix = "belay-scratch-";

// A TempDir is locked for as long as its process has it. Not valid if another has it, or has removed it.
Descriptor ClaimFolder(const std::filesystem::path& path) {
  Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status = {};
  const bool claimed = folder.valid() && flock(folder.get(), LOCK_EX | LOCK_NB) == 0 &&
                       lstat(path.c_str(), &status) == 0 && status.st_uid == geteuid();
  return claimed ? std::move(folder) : Descriptor();
}

// Half of the descriptors stay free for connections and the journal.
bool LeavesDescriptors(const Descriptor& file) {
  rlimit limit{};
  const auto leaves = [&] { return static_cast<rlim_t>(file.get()) < limit.rlim_cur / 2; };
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || leaves()) return true;
  limit.rlim_cur = std::min(limit.rlim_max, limit.rlim_cur * 4);
  return setrlimit(RLIMIT_NOFILE, &limit) == 0 && leaves();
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
  RemoveAbandoned();
  // Another process's RemoveAbandoned can come between making a folder and locking it.
  constexpr int kTries = 5;
  for (int tries = 1;; ++tries) {
    std::string name = (root / kTempDirPrefix).string() + "XXXXXX";
    if (mkdtemp(name.data()) == nullptr) return Failure("make a folder in", root);
    const auto claim = std::make_shared<const Descriptor>(ClaimFolder(name));
    // Where the file system has no locks, nobody can claim the folder.
    if (!claim->valid() && tries < kTries) {
      rmdir(name.c_str());
      continue;
    }
    TempDir made;
    made.path_ = {new std::filesystem::path(name), [claim](const std::filesystem::path* path) {
                    std::error_code ignored;
                    std::filesystem::remove_all(*std::unique_ptr<const std::filesystem::path>(path), ignored);
                  }};
    return made;
  }
}

void TempDir::RemoveAbandoned() {
  std::error_code error;
  const std::filesystem::path root = std::filesystem::temp_directory_path(error);
  for (std::filesystem::directory_iterator entry(root, error), end; entry != end; entry.increment(error)) {
    if (!entry->path().filename().native().starts_with(kTempDirPrefix)) continue;
    std::error_code ignored;
    if (const Descriptor claim = ClaimFolder(entry->path()); claim.valid())
      std::filesystem::remove_all(entry->path(), ignored);
  }
}

absl::StatusOr<MemoryFile> MemoryFile::Create(std::string_view bytes) {
  MemoryFile made;
  made.file_ = Descriptor(memfd_create("belay", MFD_CLOEXEC));
  if (!made.file_.valid()) return Failure("make", "a file in memory");
  if (!LeavesDescriptors(made.file_))
    return ResourceExhausted("too many files are open at once; the limit is half of `ulimit -Hn`");
  made.path_ = fmt::format("/proc/self/fd/{}", made.file_.get());
  if (access(made.path_.c_str(), R_OK) != 0) {
    BELAY_ASSIGN_OR_RETURN(made.folder_, TempDir::Create());
    made.path_ = made.folder_->path() / "file";
    made.file_ = Descriptor(open(made.path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  }
  if (!made.file_.valid() || !made.file_.WriteAll(bytes)) return Failure("write", made.path_);
  return made;
}

std::size_t MemoryFile::size() const {
  struct stat status = {};
  return fstat(file_.get(), &status) == 0 ? status.st_size : 0;
}

absl::StatusOr<std::string> MemoryFile::Read() const {
  // The spare room saves a parser that pads its input a copy.
  constexpr std::size_t kSpare = 128;
  std::string bytes;
  bytes.reserve(size() + kSpare);
  bytes.resize(size());
  if (pread(file_.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes)) return Failure("read", path_);
  return bytes;
}

}  // namespace belay
