// The order of things around a verdict: what is waited for, for how long, and what comes before the answer.
#include "agent/core/step.h"
#include "tests/unit/core/builders.h"

namespace belay::core {
namespace {

class Steps : public testing::Test, public Story {
 protected:
  Steps() { Deploy(Chart({kWeb, kClaim})); }

  void Start() {
    ClusterState cluster{
        .permits = std::make_shared<ClusterState::Permits>(ClusterState::Permits{{kShop, permits}})};
    state_ = {.release = std::make_shared<Release>(release),
              .cluster = std::make_shared<ClusterState>(cluster),
              .last_id = 100,
              .stored = true};
  }

  void Send(Input input) {
    Output output = Step(std::move(state_), std::move(input), now);
    state_ = std::move(output.state);
    std::ranges::move(output.effects, std::back_inserter(effects_));
    if (!state_.classified) Send(input::EngineRecalled{});
  }

  template <typename Wanted>
  std::optional<Wanted> Take() {
    const auto found =
        std::ranges::find_if(effects_, [](const Effect& e) { return std::holds_alternative<Wanted>(e); });
    if (found == effects_.end()) return std::nullopt;
    Wanted wanted = std::get<Wanted>(*found);
    effects_.erase(found);
    return wanted;
  }

  template <typename Request>
  void Ask(Request request, Id id = 1) {
    Send(input::Admit{id, {.request = std::move(request), .user = "helm", .time_left = Milliseconds(2400)}});
  }
  review::UpdateRecord Uninstall() const {
    return {{{.uid = release.Newest()->record.uid}, 1}, With(1, kUninstalling)};
  }
  void FinishReads() {
    if (Take<effect::ReadRules>()) Send(input::RulesRead{});
    if (const auto read = Take<effect::ReadSource>()) Send(input::SourceRead{read->id, std::nullopt});
    while (const auto read = Take<effect::ReadObjects>()) Send(input::ObjectsRead{read->id});
  }
  void RunOutOfTimeToRead() {
    const effect::SetTimer timer = Take<effect::SetTimer>().value();
    EXPECT_EQ(timer.delay, Milliseconds(1600));
    Send(input::TimerFired{timer.id});
  }

  ReleaseState state_;
  std::vector<Effect> effects_;
};

TEST_F(Steps, ARefusalWaitsNeitherForASlowReadNorForTheJournal) {
  Start();
  Send(input::SourceChanged{{.revisions = {1}}});
  Ask(review::CreateRecord{Next(kPendingUpgrade, Chart({kWeb}))});
  ASSERT_FALSE(Take<effect::Answer>());

  RunOutOfTimeToRead();

  EXPECT_EQ(Take<effect::Answer>().value().denial.value().reason, Denial::Reason::kDropsData);
  EXPECT_EQ(Take<effect::Commit>().value().change->events.at(0).kind, "refusal");
}

TEST_F(Steps, TheAnswerOfAReadThatWasOvertakenIsDropped) {
  Start();
  Send(input::SourceChanged{{.revisions = {1}}});
  const effect::ReadSource slow = Take<effect::ReadSource>().value();
  Send(input::Refresh{1});
  FinishReads();
  ASSERT_TRUE(Take<effect::Reply>());

  Send(input::SourceRead{slow.id, SourceReading{std::vector<Reading>{{.revision = 1}}}});

  EXPECT_TRUE(state_.release->HasRecords());
}

TEST_F(Steps, CallersWhoComeDuringOneReadShareTheNext) {
  Start();
  for (Id id = 1; id <= 50; ++id) Ask(review::ChangeObject{{.object = Marked(kClaim)}}, id);
  FinishReads();
  EXPECT_EQ(state_.reviews.size(), 49);

  FinishReads();

  EXPECT_THAT(state_.reviews, IsEmpty());
  EXPECT_FALSE(Take<effect::ReadSource>());
}

TEST_F(Steps, ThePolicyKnowsOfARefusedUninstallBeforeHelmDoes) {
  Start();
  Ask(Uninstall());
  FinishReads();
  ASSERT_FALSE(Take<effect::Answer>());
  EXPECT_TRUE(state_.refused_users.contains("helm"));

  Send(input::Done{Take<effect::SettlePolicy>().value().id});

  const effect::Answer answer = Take<effect::Answer>().value();
  EXPECT_TRUE(answer.denial && answer.warn);
  now += 31s;
  while (const auto timer = Take<effect::SetTimer>()) Send(input::TimerFired{timer->id});
  EXPECT_THAT(state_.refused_users, IsEmpty());
}

TEST_F(Steps, AHookThatAnEarlierAttemptLeftRunningDoesNotStopThisOne) {
  for (const std::string stored_phase : {"", "Running"}) {
    release.revisions.back().record.contents.hooks = {HookOn(kWipeJob, {"pre-delete"}, stored_phase)};
    Start();
    review::UpdateRecord uninstall = Uninstall();
    uninstall.written.contents.hooks = {HookOn(kWipeJob, {"pre-delete"}, "Running")};
    Ask(uninstall);
    FinishReads();

    ASSERT_TRUE(Take<effect::SettlePolicy>());
    EXPECT_EQ(state_.refused_users.contains("helm"), stored_phase == "Running");
  }
}

TEST_F(Steps, APermittedUninstallBeginsOnlyOnceTheJournalHasIt) {
  Grant();
  Start();
  Ask(Uninstall());
  FinishReads();
  EXPECT_EQ(Take<effect::Commit>().value().change->release->removal.value().authority.name, "ok");
  EXPECT_FALSE(state_.release->removal);

  Send(input::Committed{});
  Send(input::Done{Take<effect::SettlePolicy>().value().id});

  EXPECT_TRUE(state_.release->removal.value().covers_data);
  EXPECT_FALSE(Take<effect::Answer>().value().denial);
}

TEST_F(Steps, ARemovalDoesNotCoverWhatWasMadeWhileItsReadWasSlow) {
  Grant();
  Start();
  Ask(Uninstall());
  LiveObject later = Marked(kClaim);
  later.created = now += 1s;

  RunOutOfTimeToRead();
  Send(input::Committed{});

  EXPECT_TRUE(Covers(state_.release->removal.value(), Marked(kClaim)));
  EXPECT_FALSE(Covers(state_.release->removal.value(), later));
}

TEST_F(Steps, ARemovalDoesNotReachBeyondItsPermitWhileTheRecordsCannotBeRead) {
  Grant();
  Start();
  LiveObject later = Marked(kClaim);
  later.created = now += 5s;
  Ask(Uninstall());

  RunOutOfTimeToRead();
  Send(input::Committed{});

  EXPECT_TRUE(Covers(state_.release->removal.value(), Marked(kClaim)));
  EXPECT_FALSE(Covers(state_.release->removal.value(), later));
}

TEST_F(Steps, APermitThatCannotBeJournaledLetsNothingGo) {
  Grant();
  Start();
  Ask(review::ChangeObject{{.object = Marked(kClaim)}});
  FinishReads();

  Send(input::Committed{absl::ResourceExhaustedError("the disk is full")});

  EXPECT_TRUE(Take<effect::Answer>().value().denial.value().journal_failing);
  EXPECT_FALSE(Take<effect::PassPolicy>());
}

TEST_F(Steps, APermitDoesNotReachALaterObjectWhileTheRecordsCannotBeRead) {
  Grant();
  Start();
  LiveObject later = Marked(kClaim);
  later.created = now + 5s;
  Ask(review::ChangeObject{{.object = later}});
  Send(input::RulesRead{});

  RunOutOfTimeToRead();

  EXPECT_TRUE(Take<effect::Answer>().value().denial);
}

TEST_F(Steps, ADecisionForOneInstallDoesNotTakeEffectOnTheNext) {
  Start();
  Send(input::Decide{1, decision::Authorize{VersionOf(release), Authority{Authority::Kind::kConfirmedPlan}}});
  Send(input::SourceChanged{{.revisions = {1}}});
  Erase(1);
  const Record next = Next(kDeployed, Chart({kWeb, kClaim}));
  Send(input::SourceRead{
      Take<effect::ReadSource>().value().id,
      SourceReading{std::vector<Reading>{{.revision = 1, .record = next, .body_id = "new"}}}});
  ASSERT_TRUE(Take<effect::Commit>().value().change->release->removal);

  Send(input::Committed{});

  EXPECT_TRUE(absl::IsAborted(Take<effect::Reply>().value().status));
  EXPECT_FALSE(state_.release->removal);
  EXPECT_FALSE(Take<effect::Commit>().value().change->release->removal);
}

TEST(Removals, AConfirmedPlanCoversItsUidsAndNoOtherObjectOfTheirNames) {
  const Removal removal{.authority = {Authority::Kind::kConfirmedPlan},
                        .began = Story::kStart,
                        .objects = {{kClaim, "uid-db"}}};
  LiveObject claim = Story::Marked(kClaim);
  EXPECT_TRUE(Covers(removal, claim));
  claim.uid = "another";
  EXPECT_FALSE(Covers(removal, claim));
}

TEST(Removals, AResumedTeardownCoversNothingMadeSinceItsPlanWasConfirmed) {
  const Removal removal{.authority = {Authority::Kind::kConfirmedPlan},
                        .began = Story::kStart + Seconds(10),
                        .confirmed = Story::kStart};
  LiveObject claim = Story::Marked(kClaim);
  claim.created = Story::kStart;
  EXPECT_TRUE(Covers(removal, claim));
  claim.created += Seconds(1);
  EXPECT_FALSE(Covers(removal, claim));
}

TEST(Authorities, ReadBackFromTheTextThatFormat1Stores) {
  using enum Authority::Kind;
  const std::vector<std::pair<std::string, Authority>> stored = {
      {"permit db-x7k2p", {kPermit, "db-x7k2p"}},
      {"belay delete", {kConfirmedPlan}},
      {"belay delete: Fleet no longer wants it", {kConfirmedPlan, "Fleet no longer wants it"}},
      {"let-go: permit me", {kLetGo, "permit me"}},
      {"Fleet no longer wants it", {kEngineUnwanted, "Fleet"}},
      {"level Observed", {kObserved}},
      {"its BundleDeployment is gone", {kEngineLeft, "its BundleDeployment is gone"}}};
  for (const auto& [text, authority] : stored) {
    EXPECT_EQ(ParseAuthority(text), authority) << text;
    EXPECT_EQ(ToString(authority), text);
  }
}

}  // namespace
}  // namespace belay::core
