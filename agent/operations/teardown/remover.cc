// Deletes one wave of objects, and waits until they have gone or are shown to be blocked.

#include "agent/base/status.h"
#include "agent/core/teardown.h"
#include "agent/kube/object.h"
#include "agent/kube/watch.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"

namespace belay::teardown {
namespace {

using std::chrono::milliseconds;

// The watch shows an object's end at once. This often, the controllers behind it are looked at too.
constexpr milliseconds kLookEvery{1000};

struct Pending {
  const Item* item = nullptr;
  bool awaited = false;
  Found now;
  absl::Status refusal;  // Of its deletion.
  bool over = false;
  bool released = false;  // It lost its owner without being deleted, and so stays.
};

class Remover {
 public:
  explicit Remover(Run& run) : run_(run) {}

  absl::StatusOr<std::vector<Blocked>> Remove(const std::vector<Item>& items, bool awaited) {
    for (const Item& item : items) pending_.push_back({.item = &item, .awaited = awaited, .now = item.found});
    last_progress_ = Clock::now();
    Advance();
    bool announced = false;
    while (!pending_.empty()) {
      absl::Status waited = WaitForOne();
      if (!waited.ok() && !absl::IsDeadlineExceeded(waited)) return waited;
      Advance();
      if (waited.ok() || pending_.empty()) continue;
      if (!std::exchange(announced, true)) {
        const auto refs = Transformed(pending_, [](const Pending& pending) { return pending.item->ref(); });
        run_.execution.Say("waiting for " + NameSome(refs));
      }
      if (std::vector<Blocked> blocked = GiveUp(); !blocked.empty()) return blocked;
    }
    return std::vector<Blocked>();
  }

 private:
  bool IsOver(const Pending& pending, const LiveObject* live) const {
    if (live == nullptr || live->uid != pending.now.object.uid) return true;
    const std::vector<OwnerRef>& owners = pending.item->found.object.owners;
    const auto is_new = [&](const OwnerRef& owner) { return !FindBy(owners, &OwnerRef::uid, owner.uid); };
    return pending.awaited && !live->terminating &&
           (live->owners.empty() || std::ranges::any_of(live->owners, is_new));
  }

  // A deletion that was refused is tried again: a webhook may insist on an order of its own.
  void Advance() {
    Scheduler::Current().ForEach(pending_.size(), [this](std::size_t index) {
      Pending& pending = pending_[index];
      const LiveObject& object = pending.now.object;
      if (run_.execution.stop().stop_requested()) return;
      if (!pending.awaited && !object.terminating) pending.refusal = reader_.Delete({object.ref, object.uid});
      absl::StatusOr<std::optional<Found>> live = reader_.Find(object.ref);
      if (!live.ok()) return;
      pending.over = IsOver(pending, *live ? &(*live)->object : nullptr);
      pending.released = pending.over && *live && (*live)->object.uid == object.uid;
      if (!pending.over) pending.now = **std::move(live);
    });
    for (const Pending& pending : pending_) {
      if (pending.over) last_progress_ = Clock::now();
      if (pending.over && !pending.released) run_.gone.insert(pending.now.object.ref);
    }
    std::erase_if(pending_, [](const Pending& pending) { return pending.over; });
  }

  // OK once the last one is over. Deletions were sent in order, so by then most of the others are too.
  absl::Status WaitForOne() const {
    const Pending& pending = pending_.back();
    const GroupKind kind = pending.now.object.ref.group_kind();
    BELAY_ASSIGN_OR_RETURN(const kube::Target target, reader_.TargetOf(pending.now.object.ref));
    return kube::WaitFor(reader_.client(), target, std::min(run_.deadline, Clock::now() + kLookEvery),
                         run_.execution.stop(), [&](const json* live) {
                           if (live == nullptr) return true;
                           const LiveObject object = kube::ToLiveObject(*live, kind);
                           return IsOver(pending, &object);
                         });
  }

  struct Hold {
    Controller controller = Controller::kRunning;
    std::string why;
  };

  Hold HoldOf(const Pending& pending, const Nodes& nodes, const ControllerState& controllers) const {
    const LiveObject& object = pending.now.object;
    if (!pending.refusal.ok() && !object.terminating) {
      const std::string why = "its deletion was refused: " + Message(pending.refusal);
      if (why.find("failed calling webhook") != std::string::npos)
        return {nodes.none() ? Controller::kDown : Controller::kUnknown, why};
      // Someone said no, or the API server is away. Neither is to be abandoned.
      return {Controller::kRunning, why};
    }
    std::string held = NameFinalizers(pending.now);
    bool custom = HasCustomFinalizer(object);
    if (IsNamespace(object.ref)) {
      const json whole = reader_.Get(object.ref).value_or(json());
      for (const json& condition : At(whole, "/status/conditions")) {
        if (Text(condition, "/status") != "True") continue;
        held = fmt::format("its contents ({})", Text(condition, "/message"));
        custom = custom || Text(condition, "/type") == "NamespaceFinalizersRemaining";
      }
    }
    if (held.empty()) {
      return {Controller::kUnknown,
              object.terminating ? "it is still terminating" : "the garbage collector has not deleted it"};
    }
    const std::string why = "it is held by " + held;
    if (!custom) {
      return {Controller::kUnknown,
              why + (IsClaim(object.ref) ? ", which Kubernetes clears once no Pod uses the claim"
                                         : ", which Kubernetes clears")};
    }
    if (pending.item->operated && controllers.state == Controller::kRunning) {
      return {Controller::kRunning,
              fmt::format("{}. {} should clear that, and is running", why, controllers.text)};
    }
    if (pending.item->operated && controllers.state == Controller::kDown) {
      return {Controller::kDown,
              fmt::format("{}. The release's operator should clear that, but {}", why, controllers.text)};
    }
    if (nodes.none())
      return {Controller::kDown, fmt::format("{}. Its controller should clear that, but {}", why, kNoNodes)};
    return {Controller::kUnknown, why + ". Nothing shows which controller should clear that"};
  }

  static bool IsDenied(const Pending& pending) {
    return !pending.now.object.terminating && !pending.refusal.ok() && !absl::IsUnavailable(pending.refusal);
  }

  // Empty while any object is worth waiting for, since one may be what holds another.
  std::vector<Blocked> GiveUp() const {
    const Nodes nodes = ReadNodes(reader_);
    const ControllerState controllers = ReadControllers(reader_, run_.draft.plan.controllers, nodes);
    const Clock::time_point now = Clock::now();
    std::vector<Blocked> blocked;
    for (const Pending& pending : pending_) {
      const Hold hold = HoldOf(pending, nodes, controllers);
      const bool denied = IsDenied(pending);
      const Patience patience =
          JudgeStall({.controller = denied ? Controller::kDown : hold.controller,
                      .idle = std::chrono::duration_cast<milliseconds>(now - last_progress_),
                      .left = std::chrono::duration_cast<milliseconds>(run_.deadline - now),
                      .may_abandon = run_.terms.abandon_blocked && !denied,
                      .abandoned_before = !run_.terms.options.abandoned.empty()});
      if (patience == Patience::kWait) return {};
      blocked.push_back({.object = pending.now.object,
                         .why = hold.why,
                         .abandoned = patience == Patience::kAbandon,
                         .abandonable = hold.controller != Controller::kRunning});
    }
    return blocked;
  }

  Run& run_;
  const Reader& reader_ = run_.reader;
  std::vector<Pending> pending_;
  Clock::time_point last_progress_;
};

}  // namespace

std::string NameFinalizers(const Found& found) {
  std::vector<std::string> names;
  for (const std::string& finalizer : found.object.finalizers) {
    const std::string* manager = FindOrNull(found.finalizers, finalizer);
    names.push_back(manager == nullptr ? finalizer : fmt::format("{} (set by {})", finalizer, *manager));
  }
  return names.empty() ? ""
                       : fmt::format("finalizer{} {}", names.size() == 1 ? "" : "s", fmt::join(names, ", "));
}

absl::StatusOr<std::vector<Blocked>> RemoveWave(Run& run, const Wave& wave) {
  BELAY_ASSIGN_OR_RETURN(std::vector<Blocked> blocked, Remover(run).Remove(wave.deletes, false));
  // The dependants of what is blocked will not go.
  if (!blocked.empty()) return blocked;
  return Remover(run).Remove(wave.awaited, true);
}

}  // namespace belay::teardown
