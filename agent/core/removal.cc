#include "agent/core/removal.h"

#include "agent/core/consent.h"
#include "agent/core/history.h"
#include "agent/core/permits.h"

namespace belay::core {
namespace {

void AddNew(std::vector<Sighting>& known, const std::vector<Sighting>& more) {
  std::set<std::pair<ObjectRef, std::string>> had;
  for (const Sighting& object : known) had.emplace(object.ref, object.uid);
  std::ranges::copy_if(more, std::back_inserter(known),
                       [&](const Sighting& object) { return had.emplace(object.ref, object.uid).second; });
}

class Decider {
 public:
  Decider(const ReleaseSnapshot& snapshot, Release& release, std::vector<Event>& events)
      : snapshot_(snapshot), release_(release), events_(events) {}

  absl::Status operator()(const decision::Authorize& asked) {
    if (asked.version != VersionOf(release_)) return Changed();
    if (!asked.authority) return AuthorizeByConsent(asked);
    const bool under_way =
        release_.removal && !release_.removal->let_go &&
        (release_.tracking || release_.Newest() == nullptr || IsUninstall(release_.Status()));
    if (asked.authority->kind != Authority::Kind::kConfirmedPlan || !under_way) {
      Begin(*asked.authority, asked);
      return absl::OkStatus();
    }
    // It keeps its time, which bounds what it covers beyond the plan, and what it has traced.
    release_.removal->covers_data = true;
    AddNew(release_.removal->objects, asked.objects);
    Note(0, asked.who, "removal taken further", ToString(*asked.authority));
    return absl::OkStatus();
  }

  absl::Status operator()(const decision::EndRemoval& end) {
    if (std::exchange(release_.removal, std::nullopt)) Note(0, "belay", "removal called off", end.why);
    return absl::OkStatus();
  }

  absl::Status operator()(decision::GuardDataAgain /*guard*/) {
    if (release_.removal && std::exchange(release_.removal->covers_data, false))
      Note(0, "belay", "its data is guarded again", "a restore has begun");
    return absl::OkStatus();
  }

  absl::Status operator()(const decision::Trace& trace) {
    if (!release_.removal || trace.version != VersionOf(release_)) return Changed();
    AddNew(release_.removal->traced, trace.objects);
    return absl::OkStatus();
  }

  absl::Status operator()(const decision::HandOver& hand_over) {
    if (!release_.removal || hand_over.version != VersionOf(release_)) return Changed();
    release_.removal->handed_over = true;
    if (release_.binding) release_.binding->refused.reset();
    return absl::OkStatus();
  }

  absl::Status operator()(decision::AnswerUninstall /*answer*/) {
    if (release_.binding) release_.binding->uninstall_tried = false;
    return absl::OkStatus();
  }

  absl::Status operator()(const decision::NotePermit& step) {
    KeepPermitNote(step.note, snapshot_, release_);
    return step.event ? (*this)(*step.event) : absl::OkStatus();
  }

  absl::Status operator()(Event event) {
    event.time = snapshot_.now;
    events_.push_back(std::move(event));
    return absl::OkStatus();
  }

 private:
  static absl::Status Changed() {
    return absl::AbortedError("someone has installed, upgraded or recovered the release meanwhile");
  }

  absl::Status AuthorizeByConsent(const decision::Authorize& asked) {
    ReleaseSnapshot fresh = snapshot_;
    fresh.desired = asked.engine;
    const std::optional<Consent> consent = UninstallConsent(fresh);
    if (!consent) return absl::PermissionDeniedError("nobody has permitted its removal");
    if (consent->under_way) return absl::OkStatus();
    Begin(consent->authority, asked);
    // A permit that only lets an engine's delete hooks run leaves the data protected.
    if (release_.tracking && asked.engine.intent != Intent::kUnwanted) release_.removal->covers_data = false;
    return absl::OkStatus();
  }

  void Begin(const Authority& authority, const decision::Authorize& asked) {
    using enum Authority::Kind;
    Removal removal{.install = CurrentInstall(release_),
                    .revision = release_.revisions.empty() ? 0 : release_.revisions.back().record.revision,
                    .authority = authority,
                    .who = asked.who,
                    .began = asked.asked.value_or(snapshot_.now),
                    .let_go = authority.kind == kLetGo || authority.kind == kEngineLeft,
                    .covers_data = authority.by_person() || authority.kind == kFailedInstall,
                    .confirmed = asked.confirmed};
    if (removal.covers_data)
      removal.objects = authority.kind == kConfirmedPlan || authority.kind == kFailedInstall
                            ? asked.objects
                            : release_.ledger.sightings;
    Note(removal.revision, asked.who, removal.let_go ? "let go" : "removal allowed", ToString(authority));
    release_.removal = std::move(removal);
    release_.changed = snapshot_.now;
  }

  void Note(int revision, std::string who, std::string what, std::string why) {
    events_.push_back({snapshot_.now, release_.key, revision, event_kind::kRemoval, std::move(who),
                       std::move(what), std::move(why)});
  }

  const ReleaseSnapshot& snapshot_;
  Release& release_;
  std::vector<Event>& events_;
};

}  // namespace

absl::Status Decide(const ReleaseSnapshot& snapshot, const Decision& decision, Release& release,
                    std::vector<Event>& events) {
  return std::visit(Decider(snapshot, release, events), decision);
}

bool Covers(const Removal& removal, const LiveObject& object, bool kept) {
  const bool planned = removal.authority.kind == Authority::Kind::kConfirmedPlan;
  if (FindBy(removal.objects, &Sighting::uid, object.uid) != nullptr) return planned || !kept;
  if (kept || removal.authority.kind == Authority::Kind::kFailedInstall) return false;
  // A yes to a plan is for the objects that it showed, and not for others that have taken their names.
  const bool replaced = planned && FindBy(removal.objects, &Sighting::ref, object.ref) != nullptr;
  return !replaced && object.created <= removal.covers_until();
}

}  // namespace belay::core
