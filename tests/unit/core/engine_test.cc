// What follows from an engine's word: bindings, objections, chores, and holding its uninstall off.
#include "agent/core/engine.h"

#include "agent/core/admit.h"
#include "agent/core/chores.h"
#include "agent/core/recover.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

using enum Intent;

struct Engine : testing::Test, Story {
  Engine() { desired = {.engine = "Fleet", .intent = kWanted, .source = "BundleDeployment shop"}; }

  void Say(Intent intent) {
    desired.intent = intent;
    Bind(release, desired, now);
  }

  // A release that its engine no longer wants, and has tried to uninstall.
  void Orphan(Contents contents) {
    Deploy(std::move(contents));
    Say(kUnwanted);
    release.binding->uninstall_tried = true;
  }

  Verdict Uninstall(bool by_belay = false) {
    return AdmitRecordUpdate(snapshot(), {}, With(1, kUninstalling), attempts, by_belay);
  }
  Verdict Send(const ObjectRequest& request) { return AdmitObject(snapshot(), live, request, attempts); }
  Verdict Delete(const LiveObject& object) { return Send({.object = object}); }
  Work chore() const { return ChooseChore(snapshot()); }

  RefusedUninstalls attempts;
};

TEST(ChooseAnswer, PrefersTheEngineThatKeepsMore) {
  EXPECT_EQ(ChooseAnswer({}).engine, "");
  EXPECT_EQ(ChooseAnswer({{"a", kUnwanted}, {"b", kUnknown}}).engine, "b");
  EXPECT_EQ(ChooseAnswer({{"a", kLeft}, {"b", kWanted}, {"c", kPaused}}).engine, "b");
}

TEST_F(Engine, OnlyAWishToUninstallIsConsentAndNeverForData) {
  Deploy(Chart({kWeb}));
  for (const Intent intent : kIntents) {
    Say(intent);
    EXPECT_EQ(Uninstall().allowed(), intent == kUnwanted || intent == kReinstall) << ToString(intent);
  }
  Deploy(Chart({kWeb, kClaim}));
  for (const Intent intent : kIntents) {
    Say(intent);
    EXPECT_FALSE(Uninstall().allowed()) << ToString(intent);
  }
}

TEST_F(Engine, ABindingOutlastsAnOutageButNotAChangeOfMindOrANewInstall) {
  desired.memo = {{"profile", "apps"}};
  Orphan(Chart({kWeb}));
  EXPECT_FALSE(Bind(release, {.engine = "Fleet"}, now));
  EXPECT_EQ(release.binding->memo, desired.memo);
  EXPECT_TRUE(release.binding->uninstall_tried);
  Say(kWanted);
  EXPECT_FALSE(release.binding->uninstall_tried);

  Erase(1);
  DropStaleBinding(release);
  EXPECT_TRUE(release.binding);
  Deploy(Chart({kWeb}));
  DropStaleBinding(release);
  EXPECT_FALSE(release.binding);
}

TEST_F(Engine, LostRecordsAreRestoredOnlyForAnEngineThatWaitsForThem) {
  Deploy(Chart({kWeb}));
  Erase(1);
  EXPECT_TRUE(MayRepairUnasked(snapshot()));
  EXPECT_FALSE(UnseenEngineRemoval(snapshot()));
  desired.working = true;
  EXPECT_FALSE(MayRepairUnasked(snapshot()));
  desired = {.engine = "Fleet", .intent = kLeft, .drops_records = true};
  EXPECT_FALSE(MayRepairUnasked(snapshot()));
  EXPECT_EQ(UnseenEngineRemoval(snapshot()).value().kind, Authority::Kind::kEngineLeft);
}

TEST_F(Engine, CommandsThatItWouldUndoAreRefused) {
  Deploy(Chart({kWeb}));
  Deploy(Chart({kWeb}));
  const auto refused = [&](Intent intent) {
    Say(intent);
    std::vector<Command> commands = {Command::kApply, Command::kRollback, Command::kLetGo, Command::kDelete};
    std::erase_if(commands,
                  [&](Command command) { return !EngineObjection(snapshot(), command, 1).refuses; });
    return commands;
  };
  for (const Intent intent : {kUnknown, kPaused, kLeft}) EXPECT_THAT(refused(intent), IsEmpty());
  EXPECT_THAT(refused(kUnwanted), ElementsAre(Command::kApply, Command::kRollback));
  EXPECT_THAT(refused(kWanted), ElementsAre(Command::kApply, Command::kRollback, Command::kDelete));
  EXPECT_THAT(EngineObjection(snapshot(), Command::kApply).text, HasSubstr(desired.source));
  EXPECT_EQ(EngineObjection(snapshot(), Command::kRollback, 2).text, "");
}

TEST_F(Engine, AnotherVersionIsADisagreementOnceItHasStoppedWorking) {
  Deploy(Chart({kWeb}));
  release.revisions.back().record.chart_version = "1.0.0";
  desired.version = "v1.0.0";
  EXPECT_EQ(Disagree(snapshot()).problem, "");
  desired.version = "2.0.0";
  EXPECT_THAT(Disagree(snapshot()).problem, HasSubstr("wants chart version 2.0.0"));
  desired.working = true;
  EXPECT_EQ(Disagree(snapshot()).problem, "");
}

TEST_F(Engine, ATeardownNeedsThePolicyConsentAndTheEnginesOwnAttempt) {
  Orphan(Chart({kWeb, kClaim}));
  settings.teardown.unattended = true;
  EXPECT_EQ(chore(), Work::kNone);
  settings.let_go_orphans = true;
  EXPECT_EQ(chore(), Work::kLetGo);
  Grant();
  EXPECT_EQ(chore(), Work::kTearDown);
  for (const Intent intent : {kUnknown, kPaused, kLeft, kReinstall, kWanted}) {
    desired.intent = intent;
    EXPECT_EQ(chore(), Work::kNone) << ToString(intent);
  }
  desired.intent = kUnwanted;
  release.binding->uninstall_tried = false;
  EXPECT_EQ(chore(), Work::kNone);
}

TEST_F(Engine, ItsUninstallIsHeldOffWhileBelaysOwnRequestsPass) {
  settings.teardown.unattended = true;
  Orphan(Chart({kWeb}, {HookOn(kWipeJob, {"pre-delete"})}));
  BeginRemoval(false);
  const ObjectRequest hook{Verb::kCreate, Unmarked(kWipeJob, {"pre-delete"})};
  EXPECT_THAT(TextOf(Uninstall()), HasSubstr("tears the release down itself"));
  EXPECT_TRUE(Uninstall(/*by_belay=*/true).allowed());
  EXPECT_TRUE(Send({.verb = Verb::kCreate, .object = hook.object, .by_belay = true}).allowed());
  EXPECT_TRUE(Send({.object = Marked(kWeb), .by_uid = true, .by_belay = true}).allowed());
  EXPECT_THAT(TextOf(Send(hook)), HasSubstr("tears the release down itself"));

  EXPECT_FALSE(Uninstall().allowed());
  EXPECT_FALSE(Send({.object = Marked(kWeb)}).allowed());
}

TEST_F(Engine, ItDoesNotJoinInAPersonsDelete) {
  Orphan(Chart({kWeb, kClaim}, {HookOn(kWipeJob, {"pre-delete"})}));
  const LiveObject hook = Unmarked(kWipeJob, {"pre-delete"});
  BeginRemoval(true);
  EXPECT_TRUE(Delete(hook).allowed());
  EXPECT_TRUE(Uninstall().allowed());
  release.revisions.back().record.description = kTeardownDescription;
  EXPECT_EQ(Delete(hook).denial.value().reason, Denial::Reason::kHeldOff);
  EXPECT_TRUE(Send({.object = hook, .by_uid = true, .by_belay = true}).allowed());
  EXPECT_EQ(Uninstall().denial.value().reason, Denial::Reason::kHeldOff);
}

TEST_F(Engine, NeitherLettingGoNorBelaysNameIsConsent) {
  Orphan(Chart({kWeb, kClaim}));
  EXPECT_FALSE(Uninstall(/*by_belay=*/true).allowed());
  BeginRemoval(false).let_go = true;
  EXPECT_FALSE(Uninstall().allowed());
  EXPECT_FALSE(Send({.object = Marked(kWeb)}).allowed());
}

TEST_F(Engine, ARollbackWaitsUntilItHasGivenUpAndIsMadeOnce) {
  Deploy(Chart({kWeb}));
  Fail(Chart({kWeb}));
  desired.gave_up = true;
  EXPECT_EQ(chore(), Work::kNone);
  settings.auto_rollback = true;
  EXPECT_EQ(chore(), Work::kRollBack);
  EXPECT_EQ(QuietPeriod(snapshot(), chore()), 0s);
  desired.gave_up = false;
  EXPECT_EQ(chore(), Work::kNone);

  desired = {};
  EXPECT_GT(QuietPeriod(snapshot(), chore()), 0s);
  Deploy(Chart({kWeb}));
  Fail(Chart({kWeb}));
  EXPECT_EQ(chore(), Work::kRollBack);
  Record& newest = release.revisions.back().record;
  newest.description = "Rollback \"shop\" failed: timed out";
  EXPECT_EQ(chore(), Work::kNone);
  newest.description = "";
  newest.digest = release.Find(2)->record.digest;
  EXPECT_EQ(chore(), Work::kNone);
}

TEST_F(Engine, APolicyThatSaysNoWins) {
  const std::vector<Policy> policies = {{.settings = {.auto_rollback = false}},
                                        {.settings = {.auto_rollback = true, .let_go_orphans = true}},
                                        {}};
  EXPECT_EQ(ResolveSettings(policies, release).auto_rollback, false);
  EXPECT_EQ(ResolveSettings(policies, release).let_go_orphans, true);
}

}  // namespace
}  // namespace belay::core
