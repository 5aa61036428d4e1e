// When an engine's restart or failure shows that a revision's writer is gone.
#include "agent/core/engine.h"

#include "agent/core/diagnose.h"
#include "agent/core/recover.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

// The engine wrote the pending revision 2 at kStart, and still looks at work.
struct EnginesWrite : testing::Test, Story {
  EnginesWrite() {
    Deploy(Chart({kWeb, kClaim}));
    Begin(kPendingUpgrade, Chart({kWeb, kClaim}));
    record().resource_version = "7";
    record().written = kStart;
    desired = {.engine = "Fleet", .intent = Intent::kWanted, .working = true, .writer = {.wrote = "7"}};
  }

  Record& record() { return release.revisions.back().record; }
  bool gone() const { return EngineWriterGone(snapshot()); }
};

TEST_F(EnginesWrite, EndsOnlyByWhatCameAfterIt) {
  now += 1000h;
  EXPECT_FALSE(gone());
  for (Time EngineWriter::* event : {&EngineWriter::leading_since, &EngineWriter::failed}) {
    for (const Seconds later : {-1s, 0s, 1s}) {
      desired.writer = {.wrote = "7"};
      desired.writer.*event = kStart + later;
      EXPECT_EQ(gone(), later > 0s) << later.count();
    }
  }
}

TEST_F(EnginesWrite, SaysNothingOfAnotherWrite) {
  desired.writer.failed = kStart + 1s;
  const Record engines = record();
  record().resource_version = "8";
  EXPECT_FALSE(gone());
  record() = engines;
  record().written = {};
  EXPECT_FALSE(gone());
  record() = engines;
  record().resource_version = desired.writer.wrote = "";
  EXPECT_FALSE(gone());
}

TEST_F(EnginesWrite, IsRepairedUnaskedOnceItHasEndedUnlessSomethingElseShowsLife) {
  EXPECT_EQ(Diagnose(snapshot()).state, State::kPending);
  desired.writer.leading_since = kStart + 1s;
  EXPECT_EQ(Diagnose(snapshot()).state, State::kLocked);
  for (const HelmStatus status : {kPendingUpgrade, kUninstalling}) {
    record().status = status;
    const RecoveryPlan plan = PlanRecovery(snapshot(), {}, {});
    ASSERT_EQ(plan.steps.size(), 1);
    EXPECT_EQ(std::get<repair::SetStatus>(plan.steps[0].action).to, kFailed);
    EXPECT_THAT(plan.notes, IsEmpty());
    EXPECT_THAT(PlanRecovery(snapshot(), {.signs_of_life = {"helm"}}, {}).steps, IsEmpty());
  }
}

}  // namespace
}  // namespace belay::core
