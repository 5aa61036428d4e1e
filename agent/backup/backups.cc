#include "agent/backup/backups.h"

#include <spdlog/spdlog.h>

#include "agent/backup/archive.h"
#include "agent/backup/key.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/journal/export_format.h"
#include "agent/kube/lease.h"
#include "agent/model/policy.h"

namespace belay::backup {
namespace {

constexpr std::size_t kJournalDigits = 12;
constexpr Seconds kFirstRetry{5};
constexpr Seconds kLongestRetry = std::chrono::minutes(5);
// With no backup to restore, nothing else would end the notice.
constexpr std::chrono::days kLossIsNewsFor{7};
constexpr std::chrono::days kPossibleLossIsNewsFor{1};

}  // namespace

absl::Status CheckOptions(const Options& options, const journal::Options& folder) {
  if (options.url.empty()) return absl::OkStatus();
  BELAY_RETURN_IF_ERROR(Bucket::Open(options, {}).status());
  if (!IsLabel(options.label))
    return InvalidArgument("--backup-label must be up to 63 letters, digits, dashes and underscores");
  return CheckKeyIsElsewhere(folder);
}

Backups::Backups(Options options, journal::Options folder, journal::Contents found, journal::Journal& journal,
                 const kube::Client& client, const std::stop_token& stop)
    : options_(std::move(options)),
      folder_(std::move(folder)),
      found_(found),
      journal_(journal),
      on_stop_(stop, [this] { stop_.request_stop(); }),
      client_(client.WithStop(stop_.get_token())),
      events_(client_) {
  const std::optional<Memo> stored = ReadMemo(folder_.dir, journal_.id());
  if (stored) *memo_file_.Take() = *stored;
  // At once, since a second start would find a journal.db like any other.
  Update([&](Report& report) {
    report.memo = stored.value_or(Memo{.journal = journal_.id(), .since = Now()});
    if (found_ == journal::Contents::kKey) report.memo.loss = Memo::Loss::kPossible;
    if (found_ == journal::Contents::kRemains) report.memo.loss = Memo::Loss::kCertain;
  });
}

Backups::~Backups() { stop_.request_stop(); }

absl::Status Backups::Prepare() {
  if (enabled()) {
    BELAY_ASSIGN_OR_RETURN(bucket_, Bucket::Open(options_, stop_.get_token()));
    BELAY_ASSIGN_OR_RETURN(key_, journal::ReadKey(journal::KeyFileOf(folder_)));
  }
  if (found_ == journal::Contents::kJournal) return absl::OkStatus();
  const absl::Status lease = kube::ReadLease(client_, kSystemNamespace, kLeaseName).status();
  if (lease.ok()) Update([](Report& report) { report.memo.loss = Memo::Loss::kCertain; });
  return absl::IsUnavailable(lease) ? lease : absl::OkStatus();
}

void Backups::Start() {
  if (enabled()) return tasks_.Post([this] { RunSchedule(); });
  if (!DescribeLoss(report()).empty()) tasks_.Post([this] { AnnounceLoss(); });
}

bool Backups::key_shares_file_system() const { return KeySharesFileSystem(folder_); }

Report Backups::report() const {
  const MutexLock lock(mutex_);
  return report_;
}

void Backups::Update(const std::function<void(Report&)>& change) {
  const std::shared_ptr<Memo> written = memo_file_.Take();
  mutex_.lock();
  change(report_);
  const Memo memo = report_.memo;
  mutex_.unlock();
  if (memo == *written) return;
  const absl::Status status = WriteMemo(folder_.dir, memo);
  if (status.ok()) *written = memo;
  if (!status.ok()) spdlog::warn("the state of backups will not outlast a restart: {}", Message(status));
}

std::string Backups::DescribeLoss(const Report& report) const {
  const Memo& memo = report.memo;
  const bool is_news =
      memo.loss != Memo::Loss::kNone &&
      Now() - memo.since < (memo.loss == Memo::Loss::kCertain ? kLossIsNewsFor : kPossibleLossIsNewsFor);
  if (!report.awaited && !is_news) return "";
  std::string text = "this journal has not been restored from an earlier one's backup";
  if (memo.loss != Memo::Loss::kNone) {
    const bool certain = memo.loss == Memo::Loss::kCertain || report.awaited;
    text = fmt::format("{}the agent found {}no journal.db at {}, and began a new journal",
                       certain ? "the journal was lost: " : "", certain ? "" : "its key but ",
                       FormatTime(memo.since));
    if (!certain) text += ", as is right for a first install";
  }
  if (report.awaited) {
    return fmt::format(
        "{}. Pruned revisions, events and the trash's copies are missing. The latest backup is {}, of {}. "
        "Run: "
        "belay journal restore",
        text, NameOf(*report.awaited), FormatTime(report.awaited->time));
  }
  if (!enabled()) return text + ". Backups are off. If you have an export, run: belay journal import FILE";
  if (!report.listed)
    return text + ". Its backups cannot be listed yet. When they can, run: belay journal restore";
  return fmt::format(
      "{}. {} has no earlier backup of this cluster. If the cluster was rebuilt, run: belay journal backups "
      "--all-clusters",
      text, options_.url);
}

void Backups::AnnounceLoss() {
  const std::string text = DescribeLoss(report());
  if (std::exchange(announced_, text) == text || text.empty()) return;
  spdlog::warn("{}", text);
  PostEvent("JournalMissing", text);
}

void Backups::PostEvent(const std::string& reason, const std::string& message) {
  const auto lease =
      client_.GetMetadata({"coordination.k8s.io", "v1", "leases", kSystemNamespace, kLeaseName});
  events_.Record({"coordination.k8s.io/v1", "Lease", kSystemNamespace, kLeaseName,
                  Text(lease.value_or(json()), "/metadata/uid")},
                 reason, message);
}

absl::Status Backups::RequireEnabled() const {
  if (enabled()) return absl::OkStatus();
  return FailedPrecondition("backups are off: set the chart's backup.url, or the agent's --backup-url");
}

absl::StatusOr<Backups::Listing> Backups::ReadBucket(bool all_clusters) {
  BELAY_RETURN_IF_ERROR(RequireEnabled());
  if (cluster_.Get().empty()) {
    const absl::StatusOr<json> system = client_.GetMetadata({"", "v1", "namespaces", "", "kube-system"});
    const std::string uid = Text(system.value_or(json()), "/metadata/uid");
    if (uid.empty() || !IsLabel(uid))
      return Unavailable("cannot read the UID of kube-system, which names this cluster: {}",
                         Message(system.status()));
    cluster_.Set(uid);
  }
  Listing listing{.own = {cluster_.Get(), journal_.id().substr(0, kJournalDigits), options_.label, Now()}};
  const auto objects = bucket_->List(all_clusters ? "" : listing.own.cluster + "/");
  BELAY_RETURN_IF_ERROR(WithContext(objects.status(), "cannot list " + options_.url));
  for (const Bucket::Object& object : *objects) {
    std::optional<core::Backup> backup = ParseName(object.name);
    if (backup) listing.stored.emplace_back(*std::move(backup)).bytes = object.bytes;
  }
  std::ranges::sort(listing.stored, {},
                    [](const core::Backup& each) { return std::tie(each.time, each.cluster, each.journal); });
  listing.own.partial = !report().memo.restored && core::AwaitsRestore(listing.stored, listing.own);
  return listing;
}

absl::StatusOr<Backups::Listing> Backups::Refresh() {
  BELAY_ASSIGN_OR_RETURN(Listing listing, ReadBucket(/*all_clusters=*/false));
  Update([&](Report& report) {
    report.listed = true;
    report.awaited = listing.own.partial && !report.memo.restored
                         ? core::BackupToRestore(listing.stored, listing.own)
                         : std::nullopt;
    // One from a clock that was ahead must not pass for fresh until that time comes.
    std::vector<core::Backup> past = listing.stored;
    std::erase_if(past, [now = Now()](const core::Backup& each) { return each.time > now; });
    report.memo.last_backup = core::NewestOwnBackup(past, listing.own).value_or(core::Backup()).time;
  });
  return listing;
}

absl::StatusOr<Backups::Listing> Backups::List(bool all_clusters) {
  if (all_clusters) return ReadBucket(all_clusters);
  const auto turn = work_.Take();
  return Refresh();
}

absl::StatusOr<Backups::Made> Backups::Store(Listing listing) {
  core::Backup& own = listing.own;
  // A name has whole seconds.
  while (Now() == report().memo.last_backup) {
    if (!Pause(std::chrono::milliseconds(100), stop_.get_token()))
      return absl::CancelledError("the agent is stopping");
  }
  own.time = Now();
  const std::string name = NameOf(own);
  const auto stored = bucket_->Put(name, [&](const ByteSink& sink) -> absl::Status {
    Sealer sealer(key_, name, sink);
    std::uint64_t bytes = 0;
    BELAY_RETURN_IF_ERROR(journal_.Export([&](std::string_view line) {
      bytes += line.size();
      return bytes <= journal::kMaxExportBytes
                 ? sealer.Add(line)
                 : ResourceExhausted("it is past the {} GiB that a restore reads",
                                     journal::kMaxExportBytes >> 30);
    }));
    return sealer.Finish();
  });
  BELAY_RETURN_IF_ERROR(WithContext(stored.status(), "cannot back the journal up to " + options_.url));
  own.bytes = *stored;
  spdlog::info("backed the journal up as {} ({} bytes)", name, own.bytes);

  Made made{.backup = own};
  for (const core::Backup& old : core::BackupsToPrune(listing.stored, own, options_.keep)) {
    made.pruning = WithContext(bucket_->Delete(NameOf(old)), "cannot prune " + NameOf(old));
    if (!made.pruning.ok()) break;
    made.pruned.push_back(old);
  }
  if (!made.pruning.ok()) spdlog::warn("{}", Message(made.pruning));
  return made;
}

absl::StatusOr<std::optional<Backups::Made>> Backups::BackUp(const Approval& approve) {
  BELAY_RETURN_IF_ERROR(RequireEnabled());
  const auto turn = work_.Take();
  absl::StatusOr<Listing> listing = Refresh();
  if (listing.ok()) {
    listing->own.time = Time::max();
    BELAY_ASSIGN_OR_RETURN(const bool approved,
                           approve(core::BackupsToPrune(listing->stored, listing->own, options_.keep)));
    if (!approved) return std::optional<Made>();
  }
  const absl::StatusOr<Made> made = listing.ok() ? Store(*std::move(listing)) : listing.status();
  Update([&](Report& report) {
    report.failure = Message(made.ok() ? made->pruning : made.status());
    if (made.ok()) report.memo.last_backup = made->backup.time;
  });
  BELAY_RETURN_IF_ERROR(made.status());
  return std::optional(*made);
}

// The first turn comes at once, and makes a backup only if one is due: an agent that keeps restarting must
// not push out the older ones.
void Backups::RunSchedule() {
  const std::stop_token stop = stop_.get_token();
  const auto left = [this] {
    return std::min(report().memo.last_backup + options_.interval - Now(), options_.interval);
  };
  Seconds retry = kFirstRetry;
  for (bool wanted = false; !stop.stop_requested();) {
    const auto made = BackUp([&](const auto&) {
      AnnounceLoss();
      return wanted || left() <= Seconds();
    });
    if (stop.stop_requested()) return;
    AnnounceLoss();
    if (made.ok() && !*made) Update([](Report& report) { report.failure.clear(); });
    const Seconds pause = made.ok() ? std::max(left(), Seconds(1)) : std::min(retry, options_.interval);
    retry = made.ok() ? kFirstRetry : std::min(2 * retry, kLongestRetry);
    if (!made.ok()) spdlog::error("{}; trying again in {}", Message(made.status()), FormatDuration(pause));

    const MutexLock lock(mutex_);
    wake_.Wait(
        mutex_, [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return wanted_now_; }, Clock::now() + pause, stop);
    wanted = std::exchange(wanted_now_, false) || (wanted && !made.ok());
  }
}

absl::StatusOr<std::unique_ptr<Download>> Backups::Fetch(const core::Backup& backup) const {
  BELAY_RETURN_IF_ERROR(RequireEnabled());
  auto download = Download::Fetch(*bucket_, NameOf(backup), key_);
  BELAY_RETURN_IF_ERROR(WithContext(download.status(), "nothing was restored from " + NameOf(backup)));
  return download;
}

void Backups::NoteImport() {
  Update([](Report& report) { report.memo.loss = Memo::Loss::kNone; });
}

void Backups::NoteRestore(const Listing& listing, const core::Backup& restored, const std::string& who) {
  const std::string text = fmt::format("{} restored the journal from {}", who, NameOf(restored));
  spdlog::info("{}", text);
  PostEvent("JournalRestored", text);
  if (!core::MakesWhole(listing.stored, listing.own, restored)) return;
  Update([](Report& report) {
    report.memo.loss = Memo::Loss::kNone;
    report.memo.restored = true;
    report.awaited.reset();
  });
  // So that the bucket soon has a whole backup of this journal.
  const MutexLock lock(mutex_);
  wanted_now_ = true;
  wake_.NotifyAll();
}

}  // namespace belay::backup
