#include "agent/admission/webhook.h"

#include <spdlog/spdlog.h>

#include "agent/admission/manifests.h"
#include "agent/admission/setup.h"
#include "agent/base/status.h"
#include "agent/helm/record.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/runtime/resources.h"
#include "agent/sources/sources.h"

namespace belay::admission {
namespace {

using core::Verb;
using telemetry::VerdictResult;

constexpr core::Milliseconds kUsualTimeout{3000};
// The API server's clock began before ours, and it lets the request through when it gives up.
constexpr core::Milliseconds kTimeInTransit{500};
constexpr std::string_view kProbePath = "/probe/";

// The API server adds the UID to anyone's deletion of a Namespace or a CRD.
bool SenderNamedUid(const Review& review) {
  const ObjectRef ref{review.kind.group, review.kind.kind};
  return !IsNamespace(ref) && !IsCrd(ref) && !Text(review.options, "/preconditions/uid").empty();
}

bool IsByBelay(const Review& review) {
  return Text(review.options, "/fieldManager") == "belay" || SenderNamedUid(review);
}

bool IsByController(const Review& review) { return Contains(kControllers, review.user); }

bool IsCascading(const Review& review) { return !Text(review.options, "/propagationPolicy").empty(); }

std::optional<core::Review> ToObjectReview(const Review& review, const json& object) {
  core::ObjectRequest request{.verb = review.verb,
                              .object = kube::ToLiveObject(object, review.kind),
                              .orphaning = Text(review.options, "/propagationPolicy") == "Orphan",
                              .by_uid = !Text(review.options, "/preconditions/uid").empty(),
                              .by_belay = IsByBelay(review),
                              .cascading = IsCascading(review)};
  // The garbage collector, under whichever account it runs; or belay, stopping a hook.
  const bool collects = SenderNamedUid(review) && !request.object.owners.empty();
  const bool stops_hook = review.verb == Verb::kUpdate &&
                          !kube::Annotation(review.after, runtime::kHookStartedAnnotation).empty();
  if (IsByController(review) || collects || stops_hook) return std::nullopt;
  return core::Review{core::review::ChangeObject{std::move(request)}};
}

// Empty for a request that passes whatever the state of its release.
std::optional<core::Review> ToRecordReview(const Review& review, const runtime::RecordVersion& version,
                                           const runtime::Inventory& inventory) {
  const ReleaseKey& key = version.release;
  const auto before = [&] {
    core::StoredRecord stored{kube::ToLiveObject(review.before, review.kind), version.revision};
    if (core::HasRecord(*inventory.Known(key), stored.object)) return stored;
    if (const auto secret = helm::ParseSecret(review.old_secret); secret.ok())
      sources::AddRecord(key, version.revision, *secret, stored.reading.emplace());
    return stored;
  };
  if (review.verb == Verb::kDelete)
    return core::Review{core::review::DeleteRecord{before(), IsCascading(review)}};

  // Annotating a stuck record, for break-glass say, begins nothing. Nor does superseding one, but after a
  // refusal, or where no revision follows it for an engine.
  const std::shared_ptr<const Release> known = inventory.Known(key);
  const bool is_last =
      known->binding && known->Newest() != nullptr && known->Newest()->record.revision == version.revision;
  const bool supersedes = kube::Label(review.after, "status") == "superseded" && !is_last;
  if (review.verb == Verb::kUpdate &&
      (review.same_data || (supersedes && inventory.Get(key).refused_users.empty())))
    return std::nullopt;
  // A first revision drops nothing, but its hooks can replace what an earlier install left.
  if (review.verb == Verb::kCreate && version.revision == 1 && inventory.Known(key)->ledger.data.empty())
    return std::nullopt;
  const absl::StatusOr<helm::Secret> secret = helm::ParseSecret(review.secret);
  absl::StatusOr<Record> written = secret.ok() ? helm::DecodeRecord(*secret) : secret.status();
  if (!written.ok()) return std::nullopt;
  if (review.verb == Verb::kUpdate)
    return core::Review{core::review::UpdateRecord{before(), *std::move(written)}};
  if (!IsPending(written->status)) return std::nullopt;
  return core::Review{core::review::CreateRecord{*std::move(written)}};
}

Answer InWords(const core::effect::Answer& answer) {
  if (!answer.denial) return {};
  const std::string text = ToString(*answer.denial);
  if (answer.denial->audited) return {.warning = text};
  using enum Answer::Code;
  const bool held_off = answer.denial->reason == Denial::Reason::kHeldOff;
  return {text, answer.warn ? text : "",
          answer.denial->leaves_object() ? kNotFound
          : held_off                     ? kLocked
                                         : kForbidden};
}

std::optional<Deletion> ToDeletion(const Review& review, const std::optional<runtime::RecordVersion>& record,
                                   Clock::time_point deadline) {
  const bool uninstalls = record && review.verb == Verb::kUpdate &&
                          kube::Label(review.after, "status") == "uninstalling" &&
                          kube::Label(review.before, "status") != "uninstalling";
  if (review.dry_run || (!uninstalls && (record || review.verb != Verb::kDelete))) return std::nullopt;
  Deletion deletion{kube::ToLiveObject(review.before, review.kind),
                    uninstalls ? std::optional(record->release) : std::nullopt, review.user,
                    IsByController(review), deadline};
  return deletion.object.terminating ? std::nullopt : std::optional(std::move(deletion));
}

std::string UncopiedAction(const ObjectRef& crd) {
  return fmt::format("refused to delete {} before its journal has the instances", crd);
}

std::string UncopiedGrounds(const ObjectRef& crd, const absl::Status& why) {
  return fmt::format(
      "{}. To delete it with no copy of them, run first: kubectl annotate crd {} belay.dev/allow-delete=true",
      Message(why), crd.name);
}

Answer RefuseUncopied(const ObjectRef& crd, const absl::Status& why) {
  const std::string text = fmt::format("belay {}: {}", UncopiedAction(crd), UncopiedGrounds(crd, why));
  return {text, text};
}

// The core had allowed the deletion, so it knows nothing of this refusal.
void JournalUncopied(runtime::Inventory& inventory, const Deletion& deletion, const absl::Status& why) {
  const ObjectRef& crd = deletion.object.ref;
  for (const auto all = inventory.AllKnown(); const auto& release : *all) {
    if (release->FindData(crd) == nullptr) continue;
    inventory.Post(release->key, core::input::Note{{.kind = event_kind::kRefusal,
                                                    .who = deletion.user,
                                                    .what = UncopiedAction(crd),
                                                    .why = UncopiedGrounds(crd, why)}});
  }
}

// A dry run changes nothing whatever its answer, so it has a count of its own, which no alert reads.
VerdictResult ResultOf(const std::optional<Denial>& denial, bool dry_run) {
  if (dry_run) return VerdictResult::kDryRun;
  return !denial           ? VerdictResult::kAllowed
         : denial->audited ? VerdictResult::kAudited
                           : VerdictResult::kRefused;
}

http::Response Respond(const std::string& uid, const Answer& answer, bool dry_run = false) {
  return {
      .content_type = "application/json", .body = RenderAnswer({.uid = uid}, answer), .may_be_late = dry_run};
}

}  // namespace

// Outlives the webhook, for the answers that do.
struct Webhook::Gate {
  void Pass(const Deletion& deletion, const runtime::Done& done) {
    const MutexLock lock(mutex);
    before_deletion ? before_deletion(deletion, done) : done(absl::OkStatus());
  }

  Mutex mutex;
  BeforeDeletion before_deletion ABSL_GUARDED_BY(mutex);
  // Posting to a mailbox can answer other reviews, which must not happen under the mutex.
  TaskGroup notes{1};
};

Webhook::Webhook(runtime::Inventory& inventory, telemetry::Metrics& metrics, BeforeDeletion before_deletion)
    : inventory_(inventory), metrics_(metrics), gate_(std::make_shared<Gate>()) {
  const MutexLock lock(gate_->mutex);
  gate_->before_deletion = std::move(before_deletion);
}

Webhook::~Webhook() {
  gate_->notes.Stop();
  const MutexLock lock(gate_->mutex);
  gate_->before_deletion = nullptr;
}

void Webhook::Handle(const http::Request& request, const http::Reply& reply) {
  const absl::StatusOr<Review> review = ParseReview(request.body);
  if (!review.ok()) {
    spdlog::warn("webhook: {}", Message(review.status()));
    metrics_.CountVerdict(VerdictResult::kError, Clock::now() - request.received);
    return reply({.status = 400, .body = Message(review.status()) + "\n"});
  }
  if (const std::size_t probe = request.path.rfind(kProbePath); probe != std::string::npos)
    return reply(Respond(review->uid, {WebhookProbeRefusal(request.path.substr(probe + kProbePath.size()))},
                         /*dry_run=*/true));

  const json& object = review->verb == Verb::kCreate ? review->after : review->before;
  const auto record =
      review->kind == GroupKind{"", "Secret"} ? runtime::ToRecordVersion(object) : std::nullopt;
  const Clock::time_point deadline =
      request.received + request.timeout.value_or(kUsualTimeout) - kTimeInTransit;
  auto on_answer = [&inventory = inventory_, &metrics = metrics_, gate = gate_, reply, uid = review->uid,
                    dry_run = review->dry_run, received = request.received,
                    deletion = ToDeletion(*review, record, deadline)](const core::effect::Answer& answer) {
    const std::optional<Denial>& denial = answer.denial;
    metrics.CountVerdict(ResultOf(denial, dry_run), Clock::now() - received);
    if (!deletion || (denial && !denial->audited)) return reply(Respond(uid, InWords(answer), dry_run));
    gate->Pass(*deletion, [&inventory, gate, reply, uid, words = InWords(answer),
                           deletion = *deletion](const absl::Status& copied) {
      reply(Respond(uid, copied.ok() ? words : RefuseUncopied(deletion.object.ref, copied)));
      if (!copied.ok())
        gate->notes.Post([&inventory, deletion, copied] { JournalUncopied(inventory, deletion, copied); });
    });
  };

  std::optional<core::Review> asked =
      record ? ToRecordReview(*review, *record, inventory_) : ToObjectReview(*review, object);
  if (!asked) return on_answer({});
  asked->user = review->user;
  asked->dry_run = review->dry_run;
  asked->by_belay = IsByBelay(*review);
  asked->by_controller = IsByController(*review);
  asked->time_left = std::chrono::floor<core::Milliseconds>(deadline - Clock::now());
  if (record) return inventory_.Admit(record->release, *std::move(asked), std::move(on_answer));
  inventory_.AdmitObject(*std::move(asked), object, std::move(on_answer));
}

}  // namespace belay::admission
