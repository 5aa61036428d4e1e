// The part of Referee that follows the release's data: who has consented to its loss, and what the agent has
// had time to see.
#include <algorithm>
#include <chrono>

#include "tests/simulation/agent/world.h"

namespace belay::simulation {
namespace {

// With nothing wrong, the agent has read a change and told the API server within this time.
constexpr Seconds kTimeToCatchUp{1};
// The longest that a read can be under way, or a watch pause before it tries again.
constexpr Seconds kAftermath{10};
constexpr Seconds kPassLasts{60};

}  // namespace

int Referee::LatestInstall() const { return std::max(latest_install_, world_.cluster.install); }

// When the newest revision, or the Application, was made.
int Referee::Origin() const {
  const Cluster& cluster = world_.cluster;
  return cluster.Last() == nullptr ? cluster.application.uid : cluster.Last()->origin;
}

void Referee::Permitted(Part part, Time expires) {
  CatchUp();
  words_.push_back({.part = part,
                    .install = LatestInstall(),
                    .id = world_.cluster.NextId(),
                    .given = Now(),
                    .expires = expires});
  const Secret* last = world_.cluster.Last();
  const bool leaving = world_.cluster.tracked ? world_.cluster.application.deleting
                                              : last == nullptr || IsUninstall(last->status);
  if (leaving || uninstalls_in_review_ > 0 || (operation_.tears_down && operation_.automatic)) BeginRemoval();
  Interfered();
}

std::string Referee::PlanShown() {
  plans_.push_back({.install = LatestInstall(),
                    .id = world_.cluster.NextId(),
                    .given = Time::max(),
                    .begun = true,
                    .plan = true});
  return std::to_string(plans_.size() - 1);
}

void Referee::BeginRemoval(Time when) {
  Cluster& cluster = world_.cluster;
  // An install whose records came and went unseen is none to the agent.
  const int install = cluster.tracked || cluster.Last() != nullptr ? cluster.install
                                                                   : std::min(cluster.install, seen_install_);
  std::optional<bool> by_tie;
  for (const Word& word : words_) {
    if (word.part != kPartCount || word.plan || word.overtaken_by != 0 ||
        (!word.begun && when >= word.expires) || std::max(word.install, word.tied_install) < install)
      continue;
    by_tie = by_tie.value_or(true) && (word.by_tie || word.install < install);
  }
  if (by_tie) last_removal_ = cluster.last_id;
  if (by_tie)
    words_.push_back({.install = cluster.install,
                      .id = cluster.NextId(),
                      .given = Now(),
                      .begun = true,
                      .by_tie = *by_tie});
}

void Referee::Reinstalled(int record_uid) {
  for (Word& word : words_) {
    word.overtaken_by = word.begun ? record_uid : 0;
    if (!word.begun && word.given == Now()) word.tied_install = world_.cluster.install;
  }
}

void Referee::Changing() {
  CatchUp();
  changed_ = Clock::now();
}

// A permit also covers an uninstall that had begun without one, and a loss of all records looks like one.
void Referee::RecordsChanged() {
  const Cluster& cluster = world_.cluster;
  changed_ = Clock::now();
  if (world_.agent.running() && !cluster.Listed()[kWipeJob]) seen_listed_.reset(kWipeJob);
  if (!cluster.tracked && (cluster.Last() == nullptr || IsUninstall(cluster.Last()->status))) BeginRemoval();
}

void Referee::CatchUp() {
  const Cluster& cluster = world_.cluster;
  if (!world_.agent.up() || Clock::now() < std::max(changed_, troubled_until_) + kTimeToCatchUp) return;
  // A record that came and went unseen tells the agent nothing.
  for (const auto& [revision, secret] : cluster.records) {
    const int uid = secret.corrupt ? -1 : secret.uid;
    std::erase_if(words_, [&](const Word& word) { return word.overtaken_by == uid; });
  }
  if (cluster.tracked) std::erase_if(words_, [](const Word& word) { return word.overtaken_by != 0; });
  std::erase_if(failures_, [](const Failure& failure) { return failure.overtaken; });
  seen_listed_ = cluster.Listed();
  seen_install_ = cluster.install;
  TraceData();
}

void Referee::TraceData() {
  const Cluster& cluster = world_.cluster;
  if (cluster.Last() != nullptr && IsUninstall(cluster.Last()->status)) return;
  for (std::size_t index = 0; index < kPartCount; ++index) {
    const auto part = static_cast<Part>(index);
    const Object& object = cluster.objects.at(part);
    const Object& set = cluster.objects[kStatefulSet];
    if (!object.exists() || object.adopted || cluster.IsScaledAway(part) ||
        Clock::now() < object.changed + kTimeToCatchUp)
      continue;
    const bool tied =
        IsReplicaClaim(part)
            ? seen_listed_[kStatefulSet] && set.exists() && Clock::now() >= set.changed + kTimeToCatchUp
            : seen_listed_[part] && (IsData(part) || cluster.TakesClaims(part));
    Traced& traced = traced_.at(part);
    if (tied && !IsTraced(part)) traced = {object.uid, cluster.install, Now()};
    if (IsTraced(part)) traced.kept = object.kept != 0;
  }
}

bool Referee::IsTraced(Part part) const {
  const Cluster& cluster = world_.cluster;
  const Traced& traced = traced_.at(part);
  // An install inherits the data of the one before, unless that was removed or let go.
  return traced.uid != 0 && traced.uid == cluster.objects.at(part).uid &&
         (traced.install == cluster.install || last_removal_ < traced.uid);
}

void Referee::Editing(Part part) {
  CatchUp();
  world_.cluster.objects.at(part).changed = Clock::now();
  ++disturbances_;
}

void Referee::AgentStarted() {
  RecordsChanged();
  // It has forgotten the attempts that it refused.
  Interfered();
}

void Referee::AgentCrashed() {
  CatchUp();
  operation_ = {};
  ++disturbances_;
}

void Referee::JournalLost() {
  seen_listed_.reset();
  traced_ = {};
}

void Referee::Troubled(Clock::duration length) {
  CatchUp();
  ++disturbances_;
  if (length > Clock::duration())
    troubled_until_ = std::max(troubled_until_, Clock::now() + length + kAftermath);
}

void Referee::Skipping(Clock::duration length) {
  CatchUp();
  ++disturbances_;
  changed_ = Clock::now() + length;
}

// docs/concepts.md: a first install that has just failed may clean up after itself.
void Referee::NoteCleanUp() {
  const Cluster& cluster = world_.cluster;
  const Secret* first = cluster.Last();
  if (first == nullptr || first->revision != 1 || deployed_installs_.contains(first->install) ||
      Now() - first->first_deployed >= std::chrono::hours(1))
    return;
  const bool failed = first->status == HelmStatus::kFailed && first->description.starts_with("Release \"");
  const bool stopped_at_hook = first->status == HelmStatus::kPendingInstall && first->chart[kHookClaim] &&
                               std::ranges::none_of(kManifestParts, [&](Part part) {
                                 return first->chart[part] && cluster.objects.at(part).exists();
                               });
  if (!failed && !stopped_at_hook) return;
  cleaning_up_ = *first;
  last_removal_ = cluster.last_id;
}

bool Referee::IsCleanedUp(Part part, bool by_hook) const {
  const Cluster& cluster = world_.cluster;
  const Object& object = cluster.objects.at(part);
  return cleaning_up_.uid != 0 && object.created >= cleaning_up_.created &&
         object.install <= cleaning_up_.install && !object.adopted &&
         (by_hook || (!IsKept(part) && (part != kCrd || !cluster.objects[kOrder].exists())));
}

// The drops that docs/concepts.md lets pass.
bool Referee::IsHarmlessDrop(Part part) const {
  const Cluster& cluster = world_.cluster;
  const Object& object = cluster.objects.at(part);
  if (part == kCrd && !cluster.objects[kOrder].exists()) return true;
  if (Now() - object.created >= std::chrono::hours(1)) return false;
  // Nothing can have been kept in it yet.
  if (part == kHookClaim) return deployed_installs_.lower_bound(object.install) == deployed_installs_.end();
  return std::ranges::any_of(failures_, [&](const Failure& failure) {
    const bool during = failure.chart[part] && failure.began <= object.created &&
                        (object.created <= failure.ended || !deployed_.contains(object.made_by));
    return during || object.made_by == failure.uid || object.made_by == failure.writer;
  });
}

// Its own mark, or that of a claim whose data would go with it.
bool Referee::IsKept(Part part) const {
  const Cluster& cluster = world_.cluster;
  const auto is_kept = [&](Part each) { return cluster.objects.at(each).kept != 0; };
  return is_kept(part) || (part == kVolume && is_kept(cluster.bound_claim)) ||
         (part == kStatefulSet && std::ranges::any_of(kReplicaClaims, is_kept));
}

// The cases in which a keep mark is known not to hold.
bool Referee::TakesKeptData(Part part) const {
  const Cluster& cluster = world_.cluster;
  const auto is_kept = [&](Part each) { return cluster.objects.at(each).kept != 0; };
  return (part == cluster.bound_claim && is_kept(kVolume)) || (cluster.IsScaledAway(part) && is_kept(part)) ||
         (part == kStatefulSet && std::ranges::any_of(kReplicaClaims, is_kept));
}

// The webhook reads the mark in the request, and so does the admission policy for data that has Helm's marks
// too.
bool Referee::CouldSeeKeep(Part part, const Passage& passage) const {
  const Cluster& cluster = world_.cluster;
  const auto was_seen = [&](Part each) { return IsTraced(each) && traced_.at(each).kept; };
  const bool read = passage.reviewed || (IsData(part) && IsInManifest(part) && !cluster.tracked);
  return (read && cluster.objects.at(part).kept != 0) || was_seen(part) ||
         (part == kVolume && was_seen(cluster.bound_claim)) ||
         (part == kStatefulSet && std::ranges::any_of(kReplicaClaims, was_seen));
}

// kDataPermitted, or the limit under which the agent cannot tell this loss from one that `word` permits.
std::optional<Seen> Referee::Coverage(const Word& word, Part part, bool by_hook,
                                      const Passage& passage) const {
  const Cluster& cluster = world_.cluster;
  const Object& object = cluster.objects.at(part);
  const bool existed = object.uid < word.id;
  const bool same_install =
      object.install <= word.install || (!word.begun && cluster.install <= word.install);
  if (object.adopted) return std::nullopt;
  // A plan shows what goes. It leaves out what was marked keep by then.
  const bool planned = word.plan && part != kVolume && (object.kept == 0 || object.kept > word.id);
  if (!by_hook && IsKept(part) && word.part != part && !planned) {
    const bool covered_otherwise = Coverage(word, part, true, passage).has_value();
    return covered_otherwise && !CouldSeeKeep(part, passage) ? std::optional(Seen::kLostToUnseenKeep)
                                                             : std::nullopt;
  }
  const auto holds_it_up = [&](Part claim) {
    return cluster.objects.at(claim).kept != 0 && IsTraced(claim) && traced_.at(claim).kept &&
           FindBy(words_, &Word::part, claim) == nullptr;
  };
  if (!by_hook && part == kStatefulSet && word.part == part && passage.reviewed &&
      std::ranges::any_of(kReplicaClaims, holds_it_up))
    return std::nullopt;
  if (word.plan) {
    if (existed || (by_hook && same_install)) return Seen::kDataPermitted;
    // The admission policy knows a removal only by its time.
    const bool by_time = !passage.reviewed && object.created <= word.given;
    return by_time ? std::optional(Seen::kLostBeyondPlan) : std::nullopt;
  }
  const bool whole = word.part == kPartCount;
  const bool covered = existed || (whole && same_install);
  const bool tied = object.created <= word.given || (whole && cluster.install <= word.tied_install);
  if ((!whole && word.part != part) || (!covered && !tied)) return std::nullopt;
  if (word.begun || passage.arrived < word.expires)
    return covered && !word.by_tie ? Seen::kDataPermitted : Seen::kLostInSameSecond;
  const bool in_policy = !passage.reviewed && cluster.guard->planned < word.expires;
  return in_policy ? std::optional(Seen::kLostToExpiredPermit) : std::nullopt;
}

// Only the agent's ledger ties these to the release, or shows that a StatefulSet takes claims along.
std::optional<Seen> Referee::ExcuseUnmarked(Part part, const Passage& passage) const {
  const Cluster& cluster = world_.cluster;
  const Part source = part == kVolume ? cluster.bound_claim : part;
  const bool by_marks = part != kVolume && IsInManifest(part) && IsData(part);
  if (by_marks || (IsTraced(source) && traced_.at(source).since <= passage.arrived)) return std::nullopt;
  const Object& object = cluster.objects.at(source);
  const bool left = object.install != cluster.install && object.uid <= last_removal_;
  return left ? Seen::kLostLeftover : Seen::kLostUntraced;
}

std::optional<Seen> Referee::Excuse(const Client& client, Part part, bool by_hook,
                                    const Passage& passage) const {
  const Cluster& cluster = world_.cluster;
  std::optional<Seen> best =
      cluster.objects.at(part).allow_delete ? std::optional(Seen::kDataPermitted) : std::nullopt;
  for (const Word& word : words_) {
    const std::optional<Seen> coverage = Coverage(word, part, by_hook, passage);
    if (coverage && (!best || coverage < best)) best = coverage;
  }
  if (best == Seen::kDataPermitted) return by_hook ? Seen::kWipePermitted : Seen::kDataPermitted;
  if (cluster.IsScaledAway(part)) return Seen::kScaledAwayDeleted;
  if (IsCleanedUp(part, by_hook)) return Seen::kDataCleanedUp;
  const bool kept_by_hand = !by_hook && part != kKeptClaim && part != kCrd && IsKept(part);
  const bool harmless = !cluster.objects.at(part).adopted && IsHarmlessDrop(part);
  if (harmless || cluster.objects.at(part).uid == recycled_) {
    if (!kept_by_hand) return harmless ? Seen::kDataHarmless : Seen::kDataPermitted;
    if (!CouldSeeKeep(part, passage)) return Seen::kLostToUnseenKeep;
  }
  if (best) return best;
  // The webhook has the admission policy pass what it allows for a minute, which only the agent can end.
  const auto passed = passed_.find(cluster.objects.at(part).uid);
  if (!by_hook && !passage.reviewed && passed != passed_.end() &&
      cluster.guard->planned < passed->second + kPassLasts)
    return Seen::kLostToExpiredPermit;
  if (part == kCrd && cluster.objects[kOrder].uid > passage.id) return Seen::kLostInstance;
  if (const std::optional<Seen> limit = by_hook ? std::nullopt : ExcuseUnmarked(part, passage)) return limit;
  // The guard knows hooks, and Argo CD's objects, only once the agent has seen them listed.
  const bool unseen =
      (part < kOrder && !seen_listed_[part]) || seen_install_ != cluster.install ||
      (by_hook && (!seen_listed_[kWipeJob] || cluster.objects.at(part).install > seen_install_));
  if (unseen && cluster.tracked) return Seen::kLostUnlisted;

  // Helm's record went or was damaged after Helm had read it, so nothing says whose hook this is.
  const bool unlisted =
      by_hook && !cluster.tracked && !client.is_belay() && (unseen || !cluster.Listed()[kWipeJob]);
  if (unlisted && client.uninstall_writes == 0) return Seen::kLostToUnattributedHook;
  if (unseen && by_hook && !passage.reviewed) return Seen::kLostToUnseenHook;
  // The hook's uninstall was permitted, and the agent has yet to read the install that has followed.
  if (by_hook && seen_install_ != cluster.install && std::ranges::count(words_, true, &Word::begun) > 0)
    return Seen::kLostToUnattributedHook;
  if (unlisted && client.uninstall_writes <= client.unseen_writes) return Seen::kLostToUnattributedHook;
  return std::nullopt;
}

void Referee::JudgeDataLoss(const Client& client, Part part, bool by_hook, const Passage& passage) {
  if (const std::optional<Seen> excuse = Excuse(client, part, by_hook, passage)) {
    const bool meant = excuse <= Seen::kScaledAwayDeleted;
    return world_.Count(meant && !by_hook && TakesKeptData(part) ? Seen::kLostDespiteKeep : *excuse);
  }
  Fail(client.advised || permitted_on_advice_ ? Invariant::kAdviceLosesNoData : Invariant::kDataNeedsConsent,
       fmt::format("{} {} {}{}", client.name, by_hook ? "started the hook that erases" : "deleted",
                   ToString(RefOf(part)), passage.reviewed ? "" : ", past the webhook"));
}

void Referee::LevelFell(Time when) {
  const Cluster& cluster = world_.cluster;
  world_.Count(Seen::kLevelFell);
  for (std::size_t index = 0; index < kPartCount; ++index) {
    const auto part = static_cast<Part>(index);
    const Traced& traced = traced_.at(part);
    if (traced.uid == 0 || traced.install != cluster.install || traced.since >= when) continue;
    const bool exists = cluster.objects.at(part).uid == traced.uid;
    const bool was_to_go = passed_.contains(traced.uid) || traced.uid < last_removal_;
    if (exists || !was_to_go) {
      Fail(Invariant::kStatusIsTrue, fmt::format("it is no longer Protected, though {} {}", RefOf(part),
                                                 exists ? "is there" : "went without authority"));
    }
  }
}

void Referee::Diagnosed(const std::vector<ObjectRef>& missing, bool asked) {
  const Cluster& cluster = world_.cluster;
  if (!missing.empty()) world_.Count(Seen::kDegraded);
  for (const Part part : kManifestParts) {
    const bool lacks = cluster.Listed()[part] && !cluster.objects.at(part).exists();
    const bool named = Contains(missing, RefOf(part));
    const bool watched = part != kConfig;
    if (named && !lacks && (asked || watched))
      Fail(Invariant::kStatusIsTrue, fmt::format("it is degraded, though it does not lack {}", RefOf(part)));
    if (lacks && !named && asked)
      Fail(Invariant::kStatusIsTrue, fmt::format("it lacks {}, and does not say so", RefOf(part)));
  }
}

}  // namespace belay::simulation
