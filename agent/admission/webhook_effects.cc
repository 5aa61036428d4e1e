// How the webhook reaches a verdict on fresh facts, and what follows from one.
#include <spdlog/spdlog.h>

#include "agent/admission/webhook.h"
#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/helm/secret.h"
#include "agent/runtime/upkeep.h"

namespace belay::admission {
namespace {

constexpr std::size_t kMaxSlowReads = 32;

kube::EventSubject SubjectOf(const Release& release) {
  if (const auto& tracking = release.tracking) {
    const ObjectRef& ref = tracking->source.ref;
    return {ref.group + "/" + tracking->source.version, ref.kind, ref.ns, ref.name, tracking->install};
  }
  const Revision* newest = release.Newest();
  return {"v1", "Secret", release.key.ns,
          helm::RecordName(release.key.name, newest == nullptr ? 1 : newest->record.revision),
          newest == nullptr ? "" : newest->record.uid};
}

}  // namespace

// A removal must be on record before it happens, so nobody's word counts while the journal is failing.
ReleaseSnapshot Webhook::SnapshotOf(const ReleaseKey& key, const Desired* fresh) const {
  ReleaseSnapshot snapshot = inventory_.Get(key);
  snapshot.desired = fresh == nullptr ? Desired{.engine = snapshot.desired.engine} : *fresh;
  if (!inventory_.releases().saved()) {
    snapshot.permits.clear();
    snapshot.desired.intent = Intent::kUnknown;
  }
  return snapshot;
}

// The engine's word counts only when it is read afresh, so that memory can never give its consent.
core::Verdict Webhook::Weigh(const Case& c, const ReleaseKey& key, const Admit& admit, bool afresh) {
  const bool counts = !c.review.dry_run && admission_config_.enforcing();
  const auto weigh = [&](bool last_word, const Desired* fresh) {
    const ReleaseSnapshot snapshot = SnapshotOf(key, fresh);
    const std::scoped_lock lock(mutex_);
    const auto open = attempts_.find(key);
    core::RefusedUninstalls attempts = open == attempts_.end() ? core::RefusedUninstalls() : open->second;
    core::Verdict verdict = admit(snapshot, attempts);
    if (counts && (last_word || verdict.StandsFromMemory())) {
      if (attempts.Idle(snapshot.now) || verdict.begins_removal) {
        attempts_.erase(key);
      } else {
        attempts_[key] = std::move(attempts);
      }
    }
    return verdict;
  };
  if (!afresh) {
    if (core::Verdict verdict = weigh(false, nullptr); verdict.StandsFromMemory()) return verdict;
  }
  ReadInTime(c, [this, key] { return inventory_.Refresh(key); });
  const auto fresh = std::make_shared<Desired>();
  const bool answered = inventory_.releases().Get(key)->binding && ReadInTime(c, [this, key, fresh] {
                          *fresh = inventory_.GetWithFreshIntent(key).desired;
                          return absl::OkStatus();
                        });
  return weigh(true, answered ? fresh.get() : nullptr);
}

bool Webhook::UninstallOpen(const ReleaseKey& key) {
  const std::scoped_lock lock(mutex_);
  const auto open = attempts_.find(key);
  return open != attempts_.end() && !open->second.Idle(Now());
}

Answer Webhook::Refuse(const Case& c, const ReleaseKey& key, const core::Verdict& verdict) {
  const bool enforcing = admission_config_.enforcing();
  std::string text = verdict.refusal;
  if (!enforcing) text = "belay is not enforcing, and would have " + text.substr(text.find("refused"));
  if (!inventory_.releases().saved())
    text += " (no permit counts until belay's journal can be written again)";

  if (!c.review.dry_run && !verdict.repeat) {
    const std::shared_ptr<const Release> release = inventory_.releases().Get(key);
    const int revision = release->Newest() == nullptr ? 0 : release->Newest()->record.revision;
    spdlog::warn("{} (asked by {})", text, c.review.user);
    inventory_.Note({.release = key,
                     .revision = revision,
                     .kind = std::string(event_kind::kRefusal),
                     .who = c.review.user,
                     .what = (enforcing ? "refused to " : "would have refused to ") + verdict.what,
                     .why = text});
    events_.Record(SubjectOf(*release), kube::EventType::kWarning,
                   enforcing ? "RemovalRefused" : "RemovalAudited", text);
    if (enforcing && verdict.writer_gone) inventory_.NoteWriterGone(key, revision);
    if (enforcing && !verdict.unwanted_by.empty()) inventory_.NoteUninstallTried(key, verdict.unwanted_by);
  }
  return enforcing ? Answer{.refusal = text, .locked = verdict.held_off} : Answer{.warning = text};
}

absl::Status Webhook::UseConsent(const Case& c, const ReleaseKey& key, const core::Verdict& verdict) {
  const core::Consent& consent = *verdict.consent;
  const Event event{.release = key,
                    .kind = std::string(event_kind::kRemoval),
                    .who = c.review.user,
                    .what = verdict.what,
                    .why = consent.authority};
  absl::Status status =
      verdict.begins_removal
          ? inventory_.BeginRemoval(
                key, {.authority = consent.authority, .who = c.review.user, .covers_data = consent.by_person})
          : inventory_.Record(event);
  if (!status.ok()) {
    // Leaves the journal with a backlog, which is what suspends permits.
    inventory_.Note({.release = key,
                     .kind = event.kind,
                     .who = event.who,
                     .what = "could not journal: " + event.what,
                     .why = Message(status)});
    return status;
  }
  spdlog::info("{}: allowed {} to {}, by {}", ToString(key), c.review.user, verdict.what, consent.authority);
  for (const Permit& permit : inventory_.rules().PermitsFor(key)) {
    if (permit.name == consent.permit && !verdict.begins_removal) {
      ReadInTime(c, [this, permit] { return runtime::MarkUsed(client_, permit); });
    }
  }
  return absl::OkStatus();
}

void Webhook::NoteNamespaceDeletion(const Case& c, const std::string& ns) {
  for (const auto& release : inventory_.releases().All()) {
    if (release->key.ns != ns || !release->HasRecords() || release->removal || release->tracking) continue;
    inventory_
        .BeginRemoval(release->key, {.authority = "the deletion of its namespace", .who = c.review.user})
        .IgnoreError();
  }
}

void Webhook::Settle(const Case& c, const ReleaseKey& key, const std::vector<LiveObject>& passed) {
  const auto result = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> future = result->get_future();
  const auto done = [result](absl::Status status) { result->set_value(std::move(status)); };
  passed.empty() ? admission_config_.Settle(done) : admission_config_.Pass(key, passed, c.review.user, done);
  const absl::Status status =
      future.wait_until(c.deadline) == std::future_status::ready
          ? future.get()
          : absl::UnavailableError("the API server has not taken up the guard's change");
  if (!status.ok()) spdlog::warn("webhook: {}", Message(status));
}

bool Webhook::ReadInTime(const Case& c, std::function<absl::Status()> read) {
  {
    const std::scoped_lock lock(mutex_);
    slow_reads_.remove_if(
        [](const auto& slow) { return slow.wait_for(Seconds(0)) == std::future_status::ready; });
    if (slow_reads_.size() >= kMaxSlowReads) return false;
  }
  std::future<absl::Status> result = std::async(std::launch::async, std::move(read));
  if (result.wait_for((c.deadline - Clock::now()) / 2) == std::future_status::ready) {
    const absl::Status status = result.get();
    if (!status.ok()) spdlog::warn("webhook: judging from memory: {}", Message(status));
    return status.ok();
  }
  spdlog::warn("webhook: judging from memory, since the API server is slow");
  const std::scoped_lock lock(mutex_);
  slow_reads_.push_back(std::move(result));
  return false;
}

}  // namespace belay::admission
