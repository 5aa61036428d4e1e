#include "agent/core/holds.h"

#include <fmt/chrono.h>

#include "agent/core/consent.h"
#include "agent/core/tracked.h"

namespace belay::core {
namespace {

// No engine that is still trying pauses for so long.
constexpr std::chrono::hours kLongestSilence{1};
// Spares the journal a write of the release at each retry.
constexpr std::chrono::minutes kRefusalPrecision{1};

const Refused* RecentRefusal(const ReleaseSnapshot& snapshot) {
  const std::optional<Binding>& binding = snapshot.release->binding;
  const bool recent = binding && binding->refused && snapshot.now - binding->refused->last < kLongestSilence;
  return recent ? &*binding->refused : nullptr;
}

bool HasRecordsAside(const Release& release) {
  return std::ranges::any_of(release.revisions, [](const Revision& revision) {
    return revision.presence == Presence::kLive && revision.record.set_aside;
  });
}

class HoldReader {
 public:
  explicit HoldReader(const ReleaseSnapshot& snapshot)
      : snapshot_(snapshot),
        release_(*snapshot.release),
        desired_(snapshot.desired),
        refused_(RecentRefusal(snapshot)) {}

  std::optional<Hold> Read() const {
    if (!release_.binding || !release_.IsInstalled()) return std::nullopt;
    const bool may_remove = UninstallConsent(snapshot_).has_value();
    if (IsRemovingByTheWay(snapshot_)) return ByTheWay();
    const bool removing = release_.tracking
                              ? IsLeaving(snapshot_)
                              : desired_.intent == Intent::kUnwanted || desired_.intent == Intent::kReinstall;
    if (removing && !may_remove) return Removal();
    if (removing && release_.tracking && !desired_.way_on.empty()) {
      // Until then, the teardown has the word.
      if (refused_ == nullptr || !IsHandedOver(release_)) return std::nullopt;
      return Say("belay refuses to " + refused_->action + ". The command below leaves what remains",
                 desired_.way_on);
    }
    // A person's refused command holds no engine.
    if (refused_ == nullptr || (refused_->uninstall && may_remove) || desired_.intent == Intent::kLeft ||
        !(removing || desired_.failing || desired_.intent == Intent::kUnknown ||
          refused_->who == desired_.account))
      return std::nullopt;
    return refused_->uninstall ? UnwantedUninstall()
                               : Say("belay refuses to " + refused_->action, refused_->way_on);
  }

 private:
  std::string Command(std::string_view verb) const {
    return fmt::format("belay {} {} -n {}", verb, release_.key.name, release_.key.ns);
  }
  std::string Because() const { return desired_.why.empty() ? "" : ": " + desired_.why; }

  Hold Say(const std::string& problem, std::string remedy) const {
    Time since = refused_ != nullptr ? refused_->since : release_.binding->since;
    // A journal from before belay kept that time.
    if (since == Time{}) since = release_.changed;
    return {since,
            fmt::format("{} has been held since {:%FT%TZ}: {}", desired_.engine,
                        fmt::gmtime(since.time_since_epoch().count()), problem),
            std::move(remedy)};
  }

  Hold ByTheWay() const {
    const std::string problem = "it wants the release, and yet removes it first" + Because();
    if (release_.tracking)
      return Say(problem + ". It goes on once it no longer finds the objects", Command("let-go"));
    if (!snapshot_.settings.auto_repair && !HasRecordsAside(release_))
      return Say(problem, Command("recover"));
    return Say(problem +
                   ". belay keeps Helm's records out of its sight until it has moved on, and it then "
                   "upgrades the same objects",
               "");
  }

  Hold Removal() const {
    const std::string held = fmt::format(". belay holds it, since it is {}", release_.level);
    if (release_.tracking) {
      return Say(
          fmt::format("{} is being deleted{}. To remove it with its data, run: {}, or {}. The command below "
                      "keeps its objects",
                      release_.tracking->source.ref, held, PermitCommand(release_.key), Command("delete")),
          desired_.way_on.empty() ? Command("let-go") : desired_.way_on);
    }
    if (desired_.intent == Intent::kReinstall) {
      return Say("it wants to uninstall the release and install it anew" + Because() + held,
                 fmt::format("belay rollback {} {} -n {}", release_.key.name,
                             release_.NewestKnown()->record.revision, release_.key.ns));
    }
    const std::string problem = "it no longer wants the release" + Because() + held +
                                (desired_.cost_of_holding.empty() ? "" : ". " + desired_.cost_of_holding);
    const std::optional<ReleaseKey>& next = desired_.successor;
    if (!next) {
      return Say(fmt::format("{}. To remove it with its data, run: {}. The command below keeps its objects",
                             problem, Command("delete")),
                 Command("let-go"));
    }
    const std::string outlook =
        next->ns == release_.mark().ns
            ? "The new release adopts what it renders under the same name, and makes generated passwords "
              "anew, so pin those in its values first"
            : "Claims cannot change namespace: the old ones stay, and the new release starts with empty ones";
    return Say(
        fmt::format("{}. Undo that change, or keep the objects with the command below. {}", problem, outlook),
        Command("let-go") + (next == release_.mark() ? "" : " --to " + ToString(*next)));
  }

  Hold UnwantedUninstall() const {
    if (desired_.intent == Intent::kUnknown)
      return Say("belay cannot tell what it wants, and refuses to uninstall the release" + Because(),
                 Command("doctor"));
    const std::string problem = "belay refuses to uninstall a release that it still wants" + Because();
    if (ChooseWayRound(snapshot_) == WayRound::kMarkForRetry && !snapshot_.settings.auto_repair)
      return Say(problem, Command("recover"));
    if (!refused_->way_on.empty()) return Say(problem + ", and to " + refused_->action, refused_->way_on);
    if (!desired_.way_on.empty()) return Say(problem, desired_.way_on);
    if (release_.Status() == HelmStatus::kDeployed) return Say(problem, "");
    return Say(fmt::format("{}. It upgrades the release in place instead. If that keeps failing, mend {}",
                           problem, desired_.source),
               "");
  }

  const ReleaseSnapshot& snapshot_;
  const Release& release_;
  const Desired& desired_;
  const Refused* const refused_;
};

}  // namespace

void NoteRefusal(Release& release, const Denial& denial, const std::string& who, Time now) {
  using enum Denial::Reason;
  if (!release.binding || denial.leaves_object() || denial.reason == kHeldOff || denial.reason == kOutOfOrder)
    return;
  const Revision* newest = release.Newest();
  Refused next{.since = now,
               .last = now,
               .who = who,
               .action = ActionOf(denial),
               .way_on = KeepCommand(denial),
               .uninstall = denial.reason == kUninstall || denial.reason == kCascade,
               .revision = newest == nullptr ? 0 : newest->record.revision,
               .record_version = newest == nullptr ? "" : newest->record.resource_version};
  if (denial.reason == kDropsData || denial.reason == kRecyclesData) {
    next.action += ", which would delete " + NameSome(Transformed(denial.objects, &Denial::Object::ref));
  } else if (!next.uninstall && !release.tracking &&
             (!IsPending(release.Status()) || IsMarkedForRetry(newest->record))) {
    return;  // Helm prunes only while its revision is pending, so this was a person's.
  }
  if (const std::optional<Refused>& known = release.binding->refused;
      known && now - known->last < kLongestSilence) {
    // An engine can answer a refused upgrade with an uninstall, and it is the upgrade that must pass.
    if (next.uninstall && !known->way_on.empty() && known->who == who && known->revision == next.revision) {
      next.action = known->action;
      next.way_on = known->way_on;
    }
    next.since = known->since;
    if (now - known->last < kRefusalPrecision) next.last = known->last;
  }
  release.binding->refused = std::move(next);
}

bool IsRemovingByTheWay(const ReleaseSnapshot& snapshot) {
  const Desired& desired = snapshot.desired;
  return desired.uninstalls_first &&
         (desired.intent == Intent::kWanted || desired.intent == Intent::kReinstall) &&
         !UninstallConsent(snapshot);
}

WayRound ChooseWayRound(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  const bool by_the_way = IsRemovingByTheWay(snapshot);
  if (release.tracking)
    return by_the_way && release.binding && release.binding->uninstall_tried ? WayRound::kSetAside
                                                                             : WayRound::kNone;
  if (!by_the_way && HasRecordsAside(release)) return WayRound::kPutBack;

  // Only an attempt shows that the engine has got that far, and it is answered once.
  const Revision* newest = release.Newest();
  const Refused* refused = RecentRefusal(snapshot);
  if (newest == nullptr || refused == nullptr || !refused->uninstall || release.trash.restore ||
      refused->record_version != newest->record.resource_version || UninstallConsent(snapshot))
    return WayRound::kNone;
  const HelmStatus status = newest->record.status;
  if (by_the_way)
    return IsPending(status) || IsUninstall(status) || newest->record.set_aside ? WayRound::kNone
                                                                                : WayRound::kSetAside;
  const Desired& desired = snapshot.desired;
  // An upgrade fails on a record that Helm cannot read.
  const bool retries = desired.intent == Intent::kWanted && desired.upgrades_from != HelmStatus::kUnknown &&
                       FindBy(release.revisions, &Revision::presence, Presence::kCorrupt) == nullptr;
  return retries && status == HelmStatus::kFailed ? WayRound::kMarkForRetry : WayRound::kNone;
}

std::optional<Hold> FindHold(const ReleaseSnapshot& snapshot) { return HoldReader(snapshot).Read(); }

}  // namespace belay::core
