#include "agent/backup/key.h"

#include <sys/stat.h>

#include "agent/base/status.h"
#include "agent/journal/folder.h"

namespace belay::backup {
namespace {

// With links followed, as far as the path exists.
std::filesystem::path Resolved(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::path whole =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  return whole.has_filename() ? whole : whole.parent_path();
}

// That of the nearest folder above it, for a path that does not exist yet.
dev_t DeviceOf(std::filesystem::path path) {
  struct stat status{};
  while (stat(path.c_str(), &status) != 0 && path.has_relative_path()) path = path.parent_path();
  return status.st_dev;
}

}  // namespace

bool KeySharesFileSystem(const journal::Options& options) {
  return DeviceOf(Resolved(journal::KeyFileOf(options))) == DeviceOf(Resolved(options.dir));
}

absl::Status CheckKeyIsElsewhere(const journal::Options& options) {
  const std::filesystem::path dir = Resolved(options.dir);
  const std::filesystem::path key = Resolved(journal::KeyFileOf(options));
  const std::filesystem::path parent = dir.parent_path();
  // As in the chart, whose state folder is at the top of its volume.
  const bool has_own_volume =
      DeviceOf(dir) != DeviceOf(parent) || DeviceOf(parent) != DeviceOf(parent.parent_path());
  const bool inside = std::ranges::mismatch(dir, key).in1 == dir.end();
  const bool on_disk = options.key_file.empty() || inside || (has_own_volume && KeySharesFileSystem(options));
  std::error_code ignored;
  const bool exists = std::filesystem::exists(key, ignored);
  if (exists && !on_disk) return absl::OkStatus();
  const std::string problem = on_disk
                                  ? "a key that is not on the journal's disk, or it is lost with that disk"
                                  : fmt::format("a key that you keep, and {} does not exist", key.string());
  const bool has_journal = journal::ContentsOf(options) == journal::Contents::kJournal;
  const std::string source =
      exists ? fmt::format("Copy {}", key.string())
      : has_journal
          ? "Put this journal's key"
          : "Put the key of the earlier backups or, if there are none, a new one from `openssl rand -hex 32`";
  return InvalidArgument(
      "backups need {}. {} into a Secret (the chart's journal.keySecret) or a file on another disk "
      "(--journal-key-file), and keep a copy outside the cluster",
      problem, source);
}

}  // namespace belay::backup
