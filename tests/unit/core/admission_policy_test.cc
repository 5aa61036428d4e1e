#include "agent/core/admission_policy.h"

#include <fmt/format.h>

#include "agent/core/refused_uninstalls.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

using ::testing::Key;
using ::testing::Pair;

ObjectRef LongClaim(const std::string& ns, int number) {
  return {"", "PersistentVolumeClaim", ns, fmt::format("{:x>105}", number)};
}

std::size_t BytesOf(const PolicyParameter& parameter) {
  std::size_t bytes = 0;
  for (const auto& [key, text] : parameter) bytes += key.size() + text.size();
  return bytes;
}

struct AdmissionPolicy : testing::Test, Story {
  const GuardPlan& Plan() {
    std::vector<ReleaseSnapshot> snapshots = others;
    snapshots.push_back(snapshot());
    snapshots.back().refused_users = refused_users;
    snapshots.back().refused_hooks = attempts.DeleteOnlyHooks();
    std::ranges::sort(snapshots, {}, [](const ReleaseSnapshot& each) { return each.release->key; });
    return planner.Plan(snapshots, std::make_shared<LiveData>(live), std::make_shared<Catalog>(), now);
  }

  bool MayRefuse(const LiveObject& object, const std::string& user = "alice") {
    return PolicyMayRefuse(*Plan().parameter, object, user);
  }

  // A Protected release, whose one record has listed `data`.
  void AddOther(const ReleaseKey& key, const std::vector<ObjectRef>& data, Origin origin = Origin::kManifest,
                Existence existence = Existence::kUnknown) {
    Release other{.key = key, .revisions = {{}}, .level = Level::kProtected};
    for (const ObjectRef& ref : data) {
      const std::string uid = existence == Existence::kLive ? fmt::format("{:08x}-0000", ++uids) : "";
      other.ledger.data.push_back({.ref = ref, .origin = origin, .existence = existence, .uid = uid});
    }
    others.push_back({.release = std::make_shared<Release>(std::move(other))});
  }

  void AddFlood(const ReleaseKey& key) {
    std::vector<ObjectRef> crds(9'990, kCrd);
    for (int number = 0; ObjectRef& crd : crds) crd.name = fmt::format("{:x>105}", number++);
    AddOther(key, crds, Origin::kCrdFolder);
  }

  int uids = 0;
  GuardPlanner planner;
  std::vector<ReleaseSnapshot> others;
  std::set<std::string> refused_users;
  RefusedUninstalls attempts;
};

TEST_F(AdmissionPolicy, NamesWhatHelmsMarksCannotShow) {
  Contents chart =
      Chart({kWeb, kClaim, {"admissionregistration.k8s.io", "ValidatingWebhookConfiguration", "", "check"}},
            {HookOn(kWipeJob, {"pre-delete"}),
             HookOn({"batch", "Job", "prod", "both"}, {"pre-upgrade", "pre-delete"})});
  chart.crds.push_back({.ref = kCrd});
  Deploy(chart);
  claims["db"] = {.uid = "0123abcd-ef", .mark = kShop};
  release.ledger.sightings = {{chart.objects.back().ref, "uid-check"}};
  SeeCluster();
  EXPECT_THAT(*Plan().parameter,
              ElementsAre(Pair("belay.dev/entries.cluster",
                               "\n:|prod/shop: dCustomResourceDefinition/orders.shop.test "
                               "dValidatingWebhookConfiguration/check "),
                          Pair("belay.dev/entries.d",
                               "\nprod:|shop: r n hJob/wipe d0123abcd dPersistentVolumeClaim/db ")));
  EXPECT_THAT(Plan().scope.policy_hook_kinds, ElementsAre(kWipeJob.group_kind()));
}

TEST_F(AdmissionPolicy, AManagedReleaseIsHeldOnlyAgainstWhoeverWasJustRefused) {
  desired.engine = "Fleet";
  Deploy(Chart({kWeb}));
  EXPECT_THAT(*Plan().parameter, IsEmpty());
  EXPECT_THAT(Plan().scope.object_kinds, ElementsAre(kWeb.group_kind()));

  refused_users = {"auth|Al Ice"};
  const LiveObject record{.ref = {"", "Secret", "prod", "sh.helm.release.v1.shop.v1"},
                          .status_label = "superseded"};
  for (const LiveObject& object : {Marked(kWeb), record}) {
    EXPECT_TRUE(MayRefuse(object, "auth|Al Ice"));
    EXPECT_FALSE(MayRefuse(object, "bob"));
  }
  refused_users.clear();
  EXPECT_THAT(*Plan().parameter, IsEmpty());
}

TEST_F(AdmissionPolicy, NamesTheHookOfARefusedUninstallWhoseRecordHasBeenReplaced) {
  desired.engine = "Fleet";
  Deploy(Chart({kWeb}));
  refused_users = {"bob"};
  attempts.StatusRefused({.contents = Chart({kWeb}, {HookOn(kWipeJob, {"pre-delete"}, "Running")})}, now);

  EXPECT_THAT(*Plan().parameter, ElementsAre(Pair("belay.dev/entries.d", "\nprod:|shop: ubob hJob/wipe ")));
  EXPECT_THAT(Plan().scope.policy_hook_kinds, ElementsAre(kWipeJob.group_kind()));
}

TEST_F(AdmissionPolicy, ShowsTheKindsThatARevisionDropsUntilItIsDeployed) {
  Deploy(Chart({kWeb, kClaim}));
  Begin(kPendingUpgrade, Chart({kClaim}));
  EXPECT_TRUE(Plan().scope.object_kinds.contains(kWeb.group_kind()));
  Set(2, kFailed);
  EXPECT_TRUE(Plan().scope.object_kinds.contains(kWeb.group_kind()));
  Set(2, kDeployed);
  EXPECT_FALSE(Plan().scope.object_kinds.contains(kWeb.group_kind()));
}

TEST_F(AdmissionPolicy, AForgedRecordCannotBreakALineOrSpeakForOtherNamespaces) {
  Deploy(Chart({{"", "PersistentVolumeClaim", "prod", "a\nbank:|db: a99999999999"},
                {"", "PersistentVolumeClaim", "Not a namespace!", "a"},
                {"", "PersistentVolumeClaim", "prod", "\xff"}},
               {HookOn({"batch", "Job", "bank", "backup"}, {"pre-delete"})}));
  EXPECT_THAT(*Plan().parameter, ElementsAre(Pair("belay.dev/entries.d", "\nprod:|shop: r n ")));
  EXPECT_THAT(Plan().scope.policy_hook_kinds, IsEmpty());
}

TEST_F(AdmissionPolicy, ClaimsThatDoNotExistCostNextToNothing) {
  std::vector<ObjectRef> listed;
  listed.reserve(9'990);
  for (int number = 0; number < 9'990; ++number) listed.push_back(LongClaim("tenant", number));
  AddOther({"tenant", "forged"}, listed, Origin::kManifest, Existence::kGone);
  EXPECT_LT(BytesOf(*Plan().parameter), 2'500);
  EXPECT_THAT(Plan().left_out, IsEmpty());
}

TEST_F(AdmissionPolicy, TenThousandLongNamesFitInOneReleaseOrInMany) {
  for (const int releases : {1, 2'000}) {
    others.clear();
    for (int index = 0; index < releases; ++index) {
      const ReleaseKey key{fmt::format("team-payments-{}", index), "payments-database"};
      std::vector<ObjectRef> listed;
      listed.reserve(10'000 / releases);
      for (int number = 0; number < 10'000 / releases; ++number) {
        listed.push_back(LongClaim(key.ns, number));
      }
      AddOther(key, listed, Origin::kManifest, Existence::kLive);
    }
    const GuardPlan& plan = Plan();
    EXPECT_THAT(plan.left_out, IsEmpty());
    EXPECT_LT(BytesOf(*plan.parameter), kMaxParameterBytes);
    const DataObject& last = others.back().release->ledger.data.back();
    EXPECT_TRUE(PolicyMayRefuse(*plan.parameter, {.ref = last.ref, .uid = last.uid}, "alice"));
  }
}

TEST_F(AdmissionPolicy, NoReleaseCrowdsOutAnother) {
  Deploy(Chart({kClaim}, {HookOn(kWipeJob, {"pre-delete"})}));
  const std::vector<PolicyEntry> alone = Decode(*Plan().parameter).at(kShop);
  AddFlood({"prod", "a-neighbour"});
  AddFlood({"other", "stranger"});

  const GuardPlan& plan = Plan();
  EXPECT_EQ(Decode(*plan.parameter).at(kShop), alone);
  EXPECT_THAT(plan.left_out,
              ElementsAre(Key(ReleaseKey{"other", "stranger"}), Key(ReleaseKey{"prod", "a-neighbour"})));
  EXPECT_EQ(Decode(*plan.parameter).at({"other", "stranger"}).front().rule, PolicyRule::kRecords);
  EXPECT_LT(BytesOf(*plan.parameter), kMaxParameterBytes);
}

TEST_F(AdmissionPolicy, NoNamespaceCrowdsOutAnotherWithManyReleases) {
  Deploy(Chart({kClaim}));
  for (int number = 0; number < 6'000; ++number) AddOther({"a-tenant", fmt::format("{:x>53}", number)}, {});
  const GuardPlan& plan = Plan();
  EXPECT_THAT(plan.left_out, testing::Not(IsEmpty()));
  EXPECT_FALSE(plan.left_out.contains(kShop));
  EXPECT_LT(BytesOf(*plan.parameter), kMaxParameterBytes);
}

TEST_F(AdmissionPolicy, AnUpgradeThatChangesNothingGuardedKeepsThePlan) {
  const Contents chart = Chart({kWeb, kClaim}, {HookOn(kWipeJob, {"pre-delete"})});
  Deploy(chart);
  const GuardPlan before = Plan();
  const auto expect_same = [&] {
    EXPECT_EQ(Plan().parameter, before.parameter);
    EXPECT_EQ(Plan().scope, before.scope);
  };
  Begin(kPendingUpgrade, chart);
  expect_same();
  Set(1, kSuperseded);
  expect_same();
  Set(2, kDeployed);
  expect_same();
}

TEST_F(AdmissionPolicy, APermitLiftsItOnlyForWhatExistedAndOnlyUntilItExpires) {
  Deploy(Chart({kClaim}));
  const Time expires = Grant().expires;
  LiveObject claim = Marked(kClaim);
  EXPECT_FALSE(MayRefuse(claim));
  EXPECT_EQ(Plan().next_change, expires);
  claim.created = now + 1s;
  EXPECT_TRUE(MayRefuse(claim));
  now = expires;
  EXPECT_TRUE(MayRefuse(Marked(kClaim)));
}

TEST_F(AdmissionPolicy, APassFreesOneObjectForAMinute) {
  Deploy(Chart({kClaim, kCrd}));
  planner.Pass(kShop, Marked(kClaim), now);
  EXPECT_FALSE(MayRefuse(Marked(kClaim)));
  EXPECT_TRUE(MayRefuse(Marked(kCrd)));
  now = Plan().next_change;
  EXPECT_TRUE(MayRefuse(Marked(kClaim)));
}

TEST_F(AdmissionPolicy, APassOutlastsTheRecordsButNotANewInstall) {
  Deploy(Chart({kClaim}));
  const LiveObject claim = Marked(kClaim);
  EXPECT_TRUE(MayRefuse(claim));
  planner.Pass(kShop, claim, now);
  EXPECT_FALSE(MayRefuse(claim));
  Erase(1);
  EXPECT_FALSE(MayRefuse(claim));

  Deploy(Chart({kClaim}));
  EXPECT_TRUE(MayRefuse(claim));
  planner.Pass(kShop, claim, now);
  EXPECT_FALSE(MayRefuse(claim));
}

TEST(PolicyParameter, AMistypedTimeAllowsNothing) {
  EXPECT_TRUE(
      PolicyMayRefuse({{"belay.dev/entries.d", "\nprod:|shop: asoon "}}, Story::Marked(kClaim), "alice"));
}

TEST(PolicyParameter, ALongAnnotationHasAnIndexOfAllItsPlacesOrNone) {
  const auto encode = [](int places, int names) {
    PolicyEntries entries;
    for (int place = 0; place < places; ++place) {
      const std::string ns = fmt::format("{:x>40}-prod", place);
      for (int name = 0; name < names; ++name)
        entries[{ns, "db"}].push_back(EntryFor(PolicyRule::kData, LongClaim(ns, name)));
    }
    std::map<ReleaseKey, int> left_out;
    return Encode(entries, kPlannedParameterBytes, left_out);
  };
  EXPECT_THAT(encode(2, 1), ElementsAre(Key("belay.dev/entries.d")));
  EXPECT_EQ(encode(2, 100).at("belay.dev/places.d"), fmt::format("\n{:x>40}-prod:\n{:x>40}-prod:", 0, 1));
  EXPECT_THAT(encode(1'300, 1), ElementsAre(Key("belay.dev/entries.d")));
}

TEST(PolicyParameter, ReadsBackWhatItWrote) {
  const PolicyEntries entries = {
      {kShop,
       {AllowEntry(kShop, Time(5s)), EntryFor(PolicyRule::kData, kCrd), EntryFor(PolicyRule::kData, kProd)}},
      {{"preprod", "shop"},
       {RefusedEntry({"preprod", "shop"}, "system:serviceaccount:a:b"),
        {PolicyRule::kNamespace, "prod", ""}}}};
  std::map<ReleaseKey, int> left_out;
  EXPECT_EQ(Decode(Encode(entries, kMaxParameterBytes, left_out)), entries);
}

}  // namespace
}  // namespace belay::core
