// Which volumes the trash catches, and when it lets one be erased.
#include "agent/core/volumes.h"

#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

// The bound volume of prod/shop's claim, marked as its release calls for.
struct VolumeCase {
  using ClaimState = VolumeFacts::Claim;

  void Lose() { facts = {.judged = false}; }
  void Go() { facts.claim = ClaimState::kGoing; }
  void RuleOut() { facts = {.claim = facts.claim, .ruled_out = true}; }
  void Exempt() { volume.label = TrashLabel::kExempt; }
  void Unlabel(bool holds_unjudged) {
    volume.label = TrashLabel::kNone;
    volume.mark = {};
    facts = {.claim = facts.claim, .holds_unjudged = holds_unjudged};
  }
  void BindTo(const ObjectRef& claim) {
    volume.claim = {claim, "new-claim"};
    volume.phase = Volume::Phase::kBound;
    facts.claim = ClaimState::kLive;
  }
  // The agent took it over, and its three days are just up.
  void TakeOver() {
    Lose();
    facts.item = {kShop, EntryFor(volume, {}, now)};
    entry().served = 72h;
    now += 72h;
    volume.label = TrashLabel::kTrashed;
    volume.former_policy = std::exchange(volume.reclaim_policy, "Retain");
    volume.phase = Volume::Phase::kReleased;
  }
  void HoldTerminating() {
    volume.terminating = true;
    volume.reclaim_policy = "Delete";
    volume.phase = Volume::Phase::kBound;
  }

  TrashedVolume& entry() { return facts.item->entry; }
  VolumeWork Judge() {
    if (facts.item) facts.item->volume = volume;
    return JudgeVolume(volume, facts, now);
  }

  Volume volume{.name = "pv",
                .uid = "pv-uid",
                .claim = {kClaim, "claim"},
                .phase = Volume::Phase::kBound,
                .reclaim_policy = "Delete",
                .label = TrashLabel::kMarked,
                .mark = {kShop, "claim", "prod-1", 72h}};
  VolumeFacts facts{.claim = ClaimState::kLive, .mark = volume.mark};
  Time now = Story::kStart;
};

using VolumeEdit = void (*)(VolumeCase&);
using WorkTable = std::vector<std::tuple<std::string, VolumeWork, VolumeEdit>>;

void ExpectWork(const VolumeCase& start, const WorkTable& table) {
  for (const auto& [what, work, edit] : table) {
    VolumeCase each = start;
    edit(each);
    EXPECT_EQ(each.Judge(), work) << what;
  }
}

VolumeCase DueCase() {
  VolumeCase due;
  due.TakeOver();
  return due;
}

TEST(Volumes, AreKeptForThreeDaysOrAsAPolicySaysIfTheirReleaseGuardsData) {
  EXPECT_EQ(RetentionOf(kShop, {}), 72h);
  EXPECT_EQ(RetentionOf(kShop, {.retention = 1h}), 1h);
  EXPECT_EQ(RetentionOf(kShop, {.retention = 0s}), 0s);
  EXPECT_EQ(RetentionOf(kShop, {.level = Level::kManaged, .retention = 1h}), 0s);
  EXPECT_EQ(RetentionOf({kSystemNamespace, "belay"}, {.level = Level::kProtected}), 0s);
}

// clang-format off
TEST(Volumes, KeepTheirMarkUnlessAPolicyRulesOutAClaimThatStays) {
  using enum VolumeWork;
  ExpectWork({}, {
      {"as it should be", kNone, [](auto&) {}},
      {"new", kMark, [](auto& c) { c.volume.label = TrashLabel::kNone; }},
      {"new, and going", kMark, [](auto& c) { c.volume.label = TrashLabel::kNone; c.Go(); }},
      {"another time", kMark, [](auto& c) { c.facts.mark->retention = 1s; }},
      {"another time, too late", kNone, [](auto& c) { c.facts.mark->retention = 1s; c.Go(); }},
      {"ruled out", kUnmark, [](auto& c) { c.RuleOut(); }},
      {"ruled out, too late", kNone, [](auto& c) { c.RuleOut(); c.Go(); }},
      {"ruled out, in a restore's way", kNone, [](auto& c) { c.RuleOut(); c.facts.restoring = true; }},
      {"ruled out, and not judged", kNone, [](auto& c) { c.RuleOut(); c.facts.judged = false; }},
      {"the journal is lost", kNone, [](auto& c) { c.facts.mark.reset(); }},
      {"bound to a claim of no release", kUnmark, [](auto& c) { c.facts.mark.reset(); c.BindTo(kClaim); }},
      {"lost", kTakeOver, [](auto& c) { c.Lose(); }},
      {"lost, then ruled out", kTakeOver, [](auto& c) { c.Lose(); c.RuleOut(); }},
      {"lost, deleted first", kTakeOver, [](auto& c) { c.Lose(); c.volume.terminating = true; }},
      {"lost, with no mark", kNone, [](auto& c) { c.Lose(); c.Unlabel(false); }}});
}

TEST(Volumes, ThatAreUnjudgedAreHeldUntilTheirClaimIsSeenToStay) {
  using enum VolumeWork;
  VolumeCase unjudged;
  unjudged.Unlabel(true);
  ExpectWork(unjudged, {
      {"of no release", kUnmark, [](auto&) {}},
      {"not judged yet", kNone, [](auto& c) { c.facts.judged = false; }},
      {"first seen while its claim is going", kNone, [](auto& c) { c.Go(); }},
      {"lost", kTakeOver, [](auto& c) { c.Lose(); c.Unlabel(true); }},
      {"exempt", kNone, [](auto& c) { c.Exempt(); }},
      {"exempt, lost", kNone, [](auto& c) { c.Exempt(); c.facts.claim = VolumeFacts::Claim::kGone; }},
      {"exempt, option off", kUnmark, [](auto& c) { c.Unlabel(false); c.Exempt(); }}});
}

TEST(Volumes, ExpireOnlyByTheJournalsOwnEntryASoundClockAndNoChange) {
  using enum Expiry;
  const std::vector<std::tuple<std::string, Expiry, bool, VolumeEdit>> table = {  // The flag is IsStuck.
      {"time is up", kDue, true, [](auto&) {}},
      {"a second early", kCounting, false, [](auto& c) { c.now -= 1s; c.entry().served -= 1s; }},
      {"only the wall clock is early", kCounting, false, [](auto& c) { c.now -= 1s; }},
      {"the clock jumped on", kCounting, true, [](auto& c) { c.now += 9000h; c.entry().served = 1h; }},
      {"the clock jumped back", kClockUnsound, true, [](auto& c) { c.now -= 9000h; c.entry().served += 1h; }},
      {"another journal's", kInherited, true, [](auto& c) { c.entry().inherited = true; }},
      {"a restore wants it", kWanted, true, [](auto& c) { c.entry().wanted = true; }},
      {"its owner's Retain", kRetained, false, [](auto& c) { c.volume.former_policy = "Retain"; }},
      {"marked keep", kKept, false, [](auto& c) { c.volume.keep = true; }},
      {"reserved", kChanged, true, [](auto& c) { c.volume.claim.uid = ""; }},
      {"claimed, and lost again", kChanged, true, [](auto& c) { c.volume.claim.uid = "new-claim"; }},
      {"its former policy is lost", kChanged, true, [](auto& c) { c.volume.former_policy = ""; }},
      {"another volume has its disk", kShared, true, [](auto& c) { c.facts.item->shared_with = "by-hand"; }},
      {"terminating, with Retain", kChanged, true, [](auto& c) { c.volume.terminating = true; }},
      {"terminating, and held", kDue, true, [](auto& c) { c.HoldTerminating(); }}};
  for (const auto& [what, expiry, stuck, edit] : table) {
    VolumeCase each = DueCase();
    edit(each);
    EXPECT_EQ(each.Judge(), expiry == kDue ? VolumeWork::kFree : VolumeWork::kNone) << what;
    EXPECT_EQ(ToString(each.facts.item->ExpiryAt(each.now)), ToString(expiry)) << what;
    EXPECT_EQ(each.facts.item->IsStuck(each.now), stuck) << what;
  }
}

TEST(Volumes, AnotherNeedsTheDiskUntilItIsFreedOrDetached) {
  const Volume volume{.name = "pv", .disk = 7};
  EXPECT_TRUE(NeedsDiskOf({.name = "by-hand", .disk = 7}, volume));
  EXPECT_TRUE(NeedsDiskOf({.name = "going", .claim = {kClaim, "uid"}, .disk = 7, .terminating = true}, volume));
  EXPECT_FALSE(NeedsDiskOf(volume, volume));
  EXPECT_FALSE(NeedsDiskOf({.name = "other", .disk = 8}, volume));
  EXPECT_FALSE(NeedsDiskOf({.name = "unknown"}, {.name = "pv"}));
  EXPECT_FALSE(NeedsDiskOf({.name = "detached", .disk = 7, .terminating = true}, volume));
  EXPECT_FALSE(NeedsDiskOf({.name = "freed", .disk = 7, .label = TrashLabel::kFreed}, volume));
}

TEST(Volumes, AreHandedBackOnlyToTheClaimThatARestoreWantsThemFor) {
  using enum VolumeWork;
  ExpectWork(DueCase(), {
      {"restored", kHandBack, [](auto& c) { c.entry().wanted = true; c.BindTo(kClaim); }},
      {"another name", kGiveUp, [](auto& c) { c.entry().wanted = true; c.BindTo(ClaimRef("prod", "x")); }},
      {"another namespace", kGiveUp, [](auto& c) { c.entry().wanted = true; c.BindTo(ClaimRef("x", "db")); }},
      {"claimed with no restore", kGiveUp, [](auto& c) { c.BindTo(kClaim); }},
      {"claimed with no entry", kGiveUp, [](auto& c) { c.BindTo(kClaim); c.facts.item.reset(); }},
      {"its claim exists", kNone, [](auto& c) { c.Go(); }},
      {"a restore is running", kNone, [](auto& c) { c.facts.restoring = true; }},
      {"the journal is lost", kInherit, [](auto& c) { c.facts.item.reset(); }},
      {"the entry is of an earlier loss", kInherit, [](auto& c) { c.entry().claim.uid = "earlier"; }},
      {"freed by hand", kForget, [](auto& c) { c.volume.reclaim_policy = "Delete"; }},
      {"unlabelled by hand", kForget, [](auto& c) { c.volume.label = TrashLabel::kNone; }}});
}
// clang-format on

TEST(Volumes, ThatWereDeletedInTheTrashStayListedUntilTheyAreFreed) {
  TrashItem item = *DueCase().facts.item;
  EXPECT_EQ(item.ExpiryAt(Story::kStart), Expiry::kDeleted);
  EXPECT_FALSE(IsObsolete(item, false));
  EXPECT_TRUE(item.IsStuck(Story::kStart));
  item.entry.freed = true;
  EXPECT_TRUE(IsObsolete(item, false));
  item.entry.wanted = true;
  EXPECT_FALSE(IsObsolete(item, false));
  for (const Seconds served : {59s, 60s}) {
    item.entry = {.retained = true, .retention = 60s, .served = served};
    EXPECT_EQ(IsObsolete(item, false), served == 60s);
    EXPECT_FALSE(item.IsStuck(Story::kStart));
  }
}

TEST(Volumes, AreErasedAsPlannedUnlessAPersonHasChangedThem) {
  const Volume held{.claim = {kClaim, "old"},
                    .phase = Volume::Phase::kBound,
                    .reclaim_policy = "Delete",
                    .label = TrashLabel::kMarked,
                    .mark = {.claim_uid = "old"}};
  Volume taken_over = held;
  taken_over.phase = Volume::Phase::kReleased;
  taken_over.label = TrashLabel::kTrashed;
  taken_over.former_policy = std::exchange(taken_over.reclaim_policy, "Retain");
  EXPECT_TRUE(CheckIsAsPlanned(held, held).ok());
  EXPECT_TRUE(CheckIsAsPlanned(held, taken_over).ok());
  EXPECT_FALSE(CheckIsAsPlanned(taken_over, held).ok());

  const std::vector<std::pair<std::string, std::function<void(Volume&)>>> changes = {
      {"left the trash", [](Volume& volume) { volume.label = TrashLabel::kNone; }},
      {"left the trash", [](Volume& volume) { volume.mark.claim_uid = "new"; }},
      {"claimed", [](Volume& volume) { volume.claim.uid.clear(); }},
      {"claimed", [](Volume& volume) { volume.claim.ref.name = "rescue"; }},
      {"keep", [](Volume& volume) { volume.keep = true; }},
      {"reclaim policy", [](Volume& volume) { volume.former_policy = "Retain"; }}};
  for (const auto& [words, change] : changes) {
    Volume volume = taken_over;
    change(volume);
    EXPECT_THAT(std::string(CheckIsAsPlanned(taken_over, volume).message()), testing::HasSubstr(words));
  }
}

TEST(Volumes, TellTheirOwnersRetainFromBelays) {
  VolumeCase owners;
  owners.volume.reclaim_policy = "Retain";
  owners.TakeOver();
  EXPECT_TRUE(owners.entry().retained);
  EXPECT_TRUE(EntryFor(owners.volume, {}, {}).retained);
  EXPECT_FALSE(EntryFor(DueCase().volume, {}, {}).retained);
}

TEST(Volumes, GetMoreTimeFromALaterPolicyOrDowntimeAndNeverLess) {
  VolumeCase due = DueCase();
  for (const auto& [policy, time] : {std::pair(0h, 72h), {1h, 72h}, {100h, 100h}}) {
    const ReleaseSnapshot snapshot = Story{.settings = {.retention = policy}}.snapshot();
    EXPECT_EQ(EntryFor(due.volume, snapshot.settings, {}).retention, time);
    EXPECT_EQ(ItemOf(snapshot, due.entry(), due.volume).Until(due.now), Story::kStart + time);
  }
  due.entry().served -= 5h;
  EXPECT_EQ(due.facts.item->Until(due.now), due.now + 5h);
  due.volume.uid = "namesake";
  EXPECT_FALSE(ItemOf(Story().snapshot(), due.entry(), due.volume).volume);
}

TEST(Volumes, TakeNothingFromAMarkThatWasForAnotherClaim) {
  VolumeCase moved;
  moved.volume.mark.retention = 1min;
  EXPECT_EQ(FiledUnder(moved.volume), kShop);
  EXPECT_EQ(EntryFor(moved.volume, {}, {}).namespace_uid, "prod-1");
  moved.BindTo(ClaimRef("other", "db"));
  EXPECT_EQ(FiledUnder(moved.volume), (ReleaseKey{"other", kUnjudged}));
  EXPECT_EQ(EntryFor(moved.volume, {}, {}).namespace_uid, "");
  EXPECT_EQ(EntryFor(moved.volume, {}, {}).retention, 72h);
}

}  // namespace
}  // namespace belay::core
