#include "agent/journal/folder.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/journal/store.h"

namespace belay::journal {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxKeyFileBytes = 1024;
constexpr int kCopyAttempts = 5;
constexpr std::size_t kSpoolSizeDigits = 10;
constexpr const char* kSpoolName = "the import's scratch file";

absl::Status Failure(std::string_view action, const fs::path& path, int error = errno) {
  const std::string message =
      fmt::format("cannot {} {}: {}", action, path.string(), std::generic_category().message(error));
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) return absl::ResourceExhaustedError(message);
  return error == EACCES ? absl::PermissionDeniedError(message) : absl::UnavailableError(message);
}

absl::StatusOr<Descriptor> OpenFile(const fs::path& path, int flags) {
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!file.valid()) return Failure("open", path);
  return file;
}

absl::StatusOr<std::string> ReadUpTo(std::size_t size, const Descriptor& file, const fs::path& name) {
  if (std::optional<std::string> bytes = file.ReadUpTo(size)) return *std::move(bytes);
  return Failure("read", name);
}

absl::StatusOr<bool> Exists(const fs::path& path) {
  std::error_code error;
  const bool exists = fs::exists(path, error);
  if (error) return Failure("read", path, error.value());
  return exists;
}

fs::path WithSuffix(fs::path path, std::string_view suffix) { return path += suffix; }

absl::Status Sync(const fs::path& path) {
  BELAY_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  return fsync(file.get()) == 0 ? absl::OkStatus() : Failure("write", path);
}

// Has `fill` complete a draft that starts with `text`, and only then gives it its name.
absl::Status Publish(const fs::path& path, std::string_view text,
                     const std::function<absl::Status(const fs::path&)>& fill = nullptr) {
  const fs::path draft = WithSuffix(path, ".new");
  unlink(draft.c_str());
  {
    BELAY_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(draft, O_RDWR | O_CREAT | O_EXCL));
    if (!file.WriteAll(text)) return Failure("write", draft);
  }
  if (fill) BELAY_RETURN_IF_ERROR(fill(draft));
  BELAY_RETURN_IF_ERROR(Sync(draft));
  if (std::rename(draft.c_str(), path.c_str()) != 0) return Failure("create", path);
  return Sync(path.parent_path());
}

absl::Status MakeFolder(const fs::path& dir) {
  std::error_code error;
  if (fs::create_directories(dir, error)) {
    fs::permissions(dir, fs::perms::owner_all, error);
    BELAY_RETURN_IF_ERROR(Sync(dir / ".."));
  }
  return error ? Failure("create", dir, error.value()) : absl::OkStatus();
}

absl::Status CreateIfAbsent(const fs::path& database, const fs::path& key_file) {
  BELAY_RETURN_IF_ERROR(MakeFolder(database.parent_path()));
  // Processes that start together must agree on one key and one database.
  BELAY_ASSIGN_OR_RETURN(const Descriptor turn, OpenFile(database.parent_path(), O_RDONLY));
  if (flock(turn.get(), LOCK_EX) != 0) return Failure("lock", database.parent_path());
  BELAY_ASSIGN_OR_RETURN(const bool exists, Exists(database));
  if (exists) return absl::OkStatus();

  // SQLite would replay the old log into the new database.
  const fs::path log = WithSuffix(database, "-wal");
  BELAY_ASSIGN_OR_RETURN(const bool has_log, Exists(log));
  if (has_log) {
    return DataLoss("{} is gone but {} remains: put the one back, or move the other aside too",
                    database.string(), log.string());
  }
  BELAY_ASSIGN_OR_RETURN(const bool has_key, Exists(key_file));
  if (!has_key) BELAY_RETURN_IF_ERROR(Publish(key_file, RandomHex(kSealKeyBytes) + "\n"));
  BELAY_ASSIGN_OR_RETURN(const std::string key, ReadKey(key_file));
  return Publish(database, "", [&](const fs::path& draft) { return Store::Create(draft, key); });
}

absl::StatusOr<Descriptor> LockExclusively(const fs::path& dir) {
  const fs::path path = dir / "journal.lock";
  BELAY_ASSIGN_OR_RETURN(Descriptor lock, OpenFile(path, O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return Failure("lock", path);
  return FailedPrecondition("another agent is using the journal in {}", dir.string());
}

// Differs after any write to the database or its log.
std::string StampOf(const fs::path& database) {
  std::string stamp;
  for (const fs::path& path : {database, WithSuffix(database, "-wal")}) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) continue;
    stamp += fmt::format("{} {}.{};", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }
  return stamp;
}

absl::Status CopyWithLog(const fs::path& database, const fs::path& copy) {
  for (const char* suffix : {"", "-wal"}) {
    const fs::path from = WithSuffix(database, suffix);
    const fs::path to = WithSuffix(copy, suffix);
    BELAY_ASSIGN_OR_RETURN(const bool exists, Exists(from));
    if (!exists) continue;
    std::error_code error;
    if (fs::copy_file(from, to, error))
      fs::permissions(to, fs::perms::owner_read | fs::perms::owner_write, error);
    if (error)
      return Failure(fmt::format("copy {} to the temporary folder (TMPDIR) as", from.string()), to,
                     error.value());
  }
  return absl::OkStatus();
}

// SQLite writes in order to replay a log, and so does the conversion of an older schema. Opening the database
// as immutable would instead ignore the log, which after a crash has the newest writes. The key is not
// copied.
absl::Status UseCopy(Folder& folder) {
  for (int attempt = 0; attempt < kCopyAttempts; ++attempt) {
    BELAY_ASSIGN_OR_RETURN(folder.copy, TempDir::Create());
    const fs::path copy = folder.copy->path() / folder.database.filename();
    const std::string before = StampOf(folder.database);
    const absl::Status copied = CopyWithLog(folder.database, copy);
    if (StampOf(folder.database) != before) continue;
    if (copied.ok()) folder.database = copy;
    return copied;
  }
  return Unavailable(
      "an agent keeps writing {}, which is read-only here: leave out --state-dir to ask that agent",
      folder.database.string());
}

bool IsWritable(const fs::path& path) { return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0; }

}  // namespace

fs::path KeyFileOf(const Options& options) {
  return fs::path(".") / (options.key_file.empty() ? options.dir / "journal.key" : options.key_file);
}

absl::StatusOr<std::string> ReadKey(const fs::path& path) {
  BELAY_ASSIGN_OR_RETURN(const bool exists, Exists(path));
  if (!exists) return DataLoss("the journal's key {} is missing", path.string());
  BELAY_ASSIGN_OR_RETURN(const Descriptor file, OpenFile(path, O_RDONLY));
  BELAY_ASSIGN_OR_RETURN(const std::string text, ReadUpTo(kMaxKeyFileBytes, file, path));

  const absl::string_view hex = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  if (hex.size() != 2 * kSealKeyBytes || !std::ranges::all_of(hex, absl::ascii_isxdigit))
    return DataLoss("the journal's key {} is not {} hexadecimal digits", path.string(), 2 * kSealKeyBytes);
  return absl::HexStringToBytes(hex);
}

Contents ContentsOf(const Options& options) {
  const auto has = [](const fs::path& path) { return Exists(path).value_or(false); };
  if (has(options.dir / "journal.db")) return Contents::kJournal;
  if (has(options.dir / "journal.key") || has(options.dir / "journal.lock")) return Contents::kRemains;
  return has(KeyFileOf(options)) ? Contents::kKey : Contents::kNothing;
}

absl::StatusOr<Folder> OpenFolder(const Options& options) {
  if (options.dir.empty()) return InvalidArgument("the journal's folder is not named");
  // SQLite could take a relative path that starts with "file:" for a URI.
  const fs::path dir = fs::path(".") / options.dir;
  const fs::path key_file = KeyFileOf(options);
  Folder folder{.database = dir / "journal.db"};
  if (options.create) BELAY_RETURN_IF_ERROR(CreateIfAbsent(folder.database, key_file));

  std::error_code error;
  const std::uintmax_t size = fs::file_size(folder.database, error);
  if (error == std::errc::no_such_file_or_directory)
    return NotFound("there is no journal in {}", options.dir.string());
  if (error) return Failure("read", folder.database, error.value());
  // Given an empty database, SQLite would delete its log, which may be all that is left.
  if (size == 0) return DataLoss("the journal is damaged: {} is empty", folder.database.string());

  if (options.exclusive) {
    BELAY_ASSIGN_OR_RETURN(folder.lock, LockExclusively(dir));
  }
  BELAY_ASSIGN_OR_RETURN(folder.key, ReadKey(key_file));
  const bool only_reads = !options.create && !options.exclusive;
  if (only_reads && !(IsWritable(dir) && IsWritable(folder.database))) BELAY_RETURN_IF_ERROR(UseCopy(folder));
  return folder;
}

Spool::Spool(Descriptor file)
    : file_(std::move(file)), key_(absl::HexStringToBytes(RandomHex(kSealKeyBytes))) {}

absl::StatusOr<Spool> Spool::Create(const fs::path& dir) {
  const fs::path path = dir / ("import-" + RandomHex(sizeof(std::uint64_t)));
  BELAY_ASSIGN_OR_RETURN(Descriptor file, OpenFile(path, O_RDWR | O_CREAT | O_EXCL));
  if (unlink(path.c_str()) != 0) return Failure("remove", path);
  return Spool(std::move(file));
}

absl::Status Spool::Add(std::string_view line) {
  const std::string sealed = Seal(key_, line, "");
  const bool written =
      file_.WriteAll(fmt::format("{:0{}}", sealed.size(), kSpoolSizeDigits)) && file_.WriteAll(sealed);
  return written ? absl::OkStatus() : Failure("write", kSpoolName);
}

absl::Status Spool::Rewind() {
  return lseek(file_.get(), 0, SEEK_SET) == 0 ? absl::OkStatus() : Failure("write", kSpoolName);
}

absl::StatusOr<std::optional<std::string>> Spool::Next() {
  BELAY_ASSIGN_OR_RETURN(const std::string digits, ReadUpTo(kSpoolSizeDigits, file_, kSpoolName));
  std::size_t size = 0;
  if (!absl::SimpleAtoi(digits, &size)) return std::optional<std::string>();
  BELAY_ASSIGN_OR_RETURN(const std::string sealed, ReadUpTo(size, file_, kSpoolName));
  return Open(key_, sealed, "");
}

}  // namespace belay::journal
