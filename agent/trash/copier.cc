#include "agent/trash/copier.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/core/history.h"
#include "agent/kube/conflict.h"
#include "agent/runtime/resources.h"

namespace belay::trash {
namespace {

// Helm and operators write several objects in a row.
constexpr std::chrono::milliseconds kQuietTime{100};

// Differs when reading the release's objects could give other copies, apart from changes to the objects.
std::size_t DigestOfLedger(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const Revision* revision = core::RevisionToRestore(release);
  std::string text = fmt::format(
      "{} {} {} {} {}", core::CurrentInstall(release), revision == nullptr ? "" : revision->body_id,
      release.ledger.made_by_hooks.size(), HasObjectsToCopy(snapshot), release.HasRecords());
  for (const DataObject& data : release.ledger.data)
    text += fmt::format(" {} {} {}", data.uid, data.existence, data.volume);
  return std::hash<std::string>()(text);
}

}  // namespace

Copier::Copier(kube::Client client, runtime::Inventory& inventory, kube::DiscoveryCache& discovery,
               const RunningRestores& restores)
    : client_(std::move(client)),
      inventory_(inventory),
      discovery_(discovery),
      restores_(restores),
      queue_(std::make_unique<WorkQueue<bool>>([this](bool) { return Reconcile(); })) {
  Notice({});
}

// The queue starts the watches, and the watches feed the queue.
Copier::~Copier() {
  mutex_.lock();
  stopping_ = true;
  mutex_.unlock();
  queue_.reset();
  watchers_.clear();
}

void Copier::Notice(const ReleaseKey& key) {
  const MutexLock lock(mutex_);
  noticed_.insert(key);
  if (!stopping_) queue_->Add(true, kQuietTime);
}

void Copier::NoteChange(const std::string& ns) {
  const MutexLock lock(mutex_);
  const auto [first, last] =
      ns.empty() ? std::pair(by_namespace_.begin(), by_namespace_.end()) : by_namespace_.equal_range(ns);
  for (auto each = first; each != last; ++each) behind_.insert(each->second.begin(), each->second.end());
  if (first != last && !stopping_) queue_->Add(true, kQuietTime);
}

bool Copier::IsBehind(const ReleaseKey& key) const {
  const MutexLock lock(mutex_);
  return behind_.contains(key) || noticed_.contains(key);
}

void Copier::Watch() {
  const kube::WatchHandlers handlers{
      .on_list = [this](const auto&) { NoteChange(""); },
      .on_event = [this](kube::Change,
                         const json& object) { NoteChange(Text(object, "/metadata/namespace")); }};
  kube::ListOptions options{
      .metadata_only = true, .page_size = 1000, .slim = [](json& object) { object = nullptr; }};
  watchers_.emplace_back(client_, runtime::VolumeClaims(), options, handlers);
  options.label_selector = kNotRecordSelector;
  watchers_.emplace_back(client_, runtime::Secrets(), options, handlers);
}

bool Copier::Reconcile() {
  mutex_.lock();
  std::set<ReleaseKey> keys = std::exchange(noticed_, {});
  const std::set<ReleaseKey> behind = std::exchange(behind_, {});
  mutex_.unlock();
  if (keys.erase(ReleaseKey()) > 0) {
    for (const auto all = inventory_.AllKnown(); const auto& release : *all) keys.insert(release->key);
  }
  keys.insert(behind.begin(), behind.end());
  bool done = true;
  std::string ns;
  for (const ReleaseKey& key : keys) {
    const auto state = state_.Take();
    if (std::exchange(ns, key.ns) != key.ns) state->lists = {};
    const absl::Status status = CopyInTurn(*state, key, {}, /*only_if_changed=*/!behind.contains(key));
    if (status.ok()) continue;
    if (absl::IsCancelled(status)) return true;
    if (std::exchange(done, false) && !absl::IsAborted(status))
      spdlog::warn("{}: cannot copy its objects: {}; trying again", key, Message(status));
    const MutexLock lock(mutex_);
    behind_.insert(key);
  }
  state_.Take()->lists = {};
  mutex_.lock();
  const bool has_copies = !by_namespace_.empty();
  mutex_.unlock();
  if (has_copies && watchers_.empty()) Watch();
  return done;
}

absl::Status Copier::Copy(const ReleaseKey& key, const CopyScope& scope) {
  const auto state = state_.Take();
  absl::Status status = kube::RetryOnConflict([&] {
    state->lists = {};
    return CopyInTurn(*state, key, scope, /*only_if_changed=*/false);
  });
  state->lists = {};
  return status;
}

absl::Status Copier::CopyInTurn(State& state, const ReleaseKey& key, const CopyScope& scope,
                                bool only_if_changed) {
  const ReleaseSnapshot snapshot = inventory_.Get(key);
  const auto is_live = [](const belay::Copy& copy) { return copy.until == 0 && copy.gone_at == 0; };
  const bool has_objects = HasObjectsToCopy(snapshot);
  const bool needless = !has_objects && std::ranges::none_of(snapshot.release->trash.copies, is_live);
  if (!scope.before_restore && (restores_.Has(key) || needless)) {
    state.ledgers.erase(key);
    return absl::OkStatus();
  }
  const std::size_t digest = DigestOfLedger(snapshot);
  if (only_if_changed && state.ledgers.contains(key) && state.ledgers[key] == digest) return absl::OkStatus();
  {
    const MutexLock lock(mutex_);
    for (const std::string& ns : NamespacesToCopy(*snapshot.release)) by_namespace_[ns].insert(key);
  }
  BELAY_ASSIGN_OR_RETURN(CopyReading reading, ReadCopies(client_, *discovery_.Get(), *inventory_.live_data(),
                                                         snapshot, scope, state.lists));
  inventory_.ChangeTrash(key, std::move(reading.copied), std::move(reading.bodies));
  state.ledgers[key] = digest;
  if (!inventory_.saved()) return Unavailable("the journal cannot be written");
  return reading.left_out;
}

}  // namespace belay::trash
