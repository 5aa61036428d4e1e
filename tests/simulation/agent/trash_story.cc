#include "tests/simulation/agent/trash_story.h"

#include "agent/base/status.h"
#include "tests/simulation/agent/controllers.h"
#include "tests/simulation/agent/mishaps.h"
#include "tests/simulation/agent/people.h"
#include "tests/simulation/agent/trash_people.h"

namespace belay::simulation {
namespace {

bool IsTrashed(const std::pair<const std::string, PersistentVolume>& entry) {
  return entry.second.label() == "trashed";
}

class TrashStory {
 public:
  explicit TrashStory(World& world) : world_(world), random_(world.random), cluster_(world.cluster) {}

  void Tell() {
    SetUp();
    const int mishaps = kMishapsInAStory * (random_.OneIn(kLongStoryEvery) ? 4 : 1);
    const int first_loss = random_.Below(3);
    for (int i = 0; i < mishaps && !world_.referee.violation(); ++i) {
      i == first_loss ? LoseClaim() : CauseAny();
      world_.scheduler.Sleep(world_.Between(0, OneOf(std::array{30, 300, 1500})));
    }
    // An ambush that still waits gets an expiry to meet.
    if (world_.on_volume_patch && world_.trash_referee.Outstanding() != nullptr) {
      VisitEves();
      SkipAndSettle(Seconds(5));
    }
    world_.on_volume_patch = nullptr;
    if (!world_.referee.violation()) CalmDown();
  }

 private:
  static constexpr int kMishapsInAStory = 8;
  static constexpr int kLongStoryEvery = 25;
  static constexpr Seconds kShortRetention{20};
  static constexpr Seconds kHour{3600};

  template <typename Items>
  Items::value_type OneOf(const Items& items) {
    return items.at(random_.Below(static_cast<int>(items.size())));
  }

  void SetUp() {
    chart_.set(random_.OneIn(3) ? kStatefulSet : kClaim);
    if (random_.OneIn(5)) chart_.set(kSecondClaim);
    cluster_.deletes_claims = random_.OneIn(2);
    world_.hooks = world_.workloads = Outcome::kSucceed;
    world_.holds_unjudged = random_.OneIn(6);
    world_.Say("unjudged volumes held {}; as JSON {}", world_.holds_unjudged, world_.options.as_json);
    if (random_.OneIn(2)) SetRetention(world_, random_.OneIn(2) ? kShortRetention : kHour);
    // An install that the agent follows takes much of a run's time.
    if (random_.OneIn(8)) StartAgent();
    Install();
    world_.scheduler.Until([&] { return !world_.alice.running; });
    RunControllers(world_);
    world_.scheduler.Sleep(Milliseconds(200));
    StartAgent();
    // The other runs meet their mishaps while the volumes are being marked.
    if (!random_.OneIn(8)) world_.scheduler.Sleep(Milliseconds(600));
  }

  void StartAgent() {
    world_.agent.Start();
    world_.scheduler.Until([&] { return world_.agent.up(); });
  }

  void CauseAny() {
    using Self = TrashStory;
    static constexpr std::pair<int, void (Self::*)()> kCauses[] = {
        {4, &Self::LoseClaim},   {1, &Self::Install},    {1, &Self::Crash},        {4, &Self::Trouble},
        {3, &Self::Jump},        {5, &Self::LetTimeGo},  {3, &Self::ChangePolicy}, {4, &Self::TouchAnyVolume},
        {2, &Self::AmbushPatch}, {1, &Self::EmptyTrash}, {1, &Self::Restore}};
    int total = 0;
    for (const auto& [weight, cause] : kCauses) total += weight;
    int draw = random_.Below(total);
    for (const auto& [weight, cause] : kCauses) {
      if (draw < weight) return (this->*cause)();
      draw -= weight;
    }
  }

  void Install() {
    if (world_.alice.running) return;
    world_.Say("alice runs helm upgrade --install {}", NamesIn(chart_));
    world_.Start(world_.alice,
                 [&world = world_, chart = chart_] { HelmDeploy(world, world.alice, chart, {}); });
  }

  // kPartCount if there is none.
  Part AnyClaim(bool existing) {
    std::vector<Part> claims;
    for (const Part claim : {kClaim, kSecondClaim, kFirstReplicaClaim}) {
      const bool charted = chart_[IsReplicaClaim(claim) ? kStatefulSet : claim];
      if (charted && cluster_.objects.at(claim).exists() == existing) claims.push_back(claim);
    }
    return claims.empty() ? kPartCount : OneOf(claims);
  }

  void LoseClaim() {
    const Part claim = AnyClaim(true);
    if (claim == kPartCount || world_.kubectl.running) return;
    const Part part = IsReplicaClaim(claim) && cluster_.TakesClaims(kStatefulSet) && random_.OneIn(2) &&
                              cluster_.objects[kStatefulSet].exists()
                          ? kStatefulSet
                          : claim;
    const int way = random_.Below(8);
    if (way < 2) {
      world_.Say("an operator or the garbage collector deletes {}", RefOf(part).name);
      world_.Count(Seen::kDeletedByController);
      return RemoveObject(world_, part);
    }
    if (way < 4) {
      world_.Say("{} is annotated belay.dev/allow-delete", RefOf(part).name);
      cluster_.objects.at(part).allow_delete = true;
      world_.store.Publish(part);
    } else if (way < 6) {
      BreakGlass(world_, true);
    } else {
      GrantPermit(world_, way == 6 ? part : kPartCount, Seconds(600));
    }
    world_.Start(world_.kubectl, [&world = world_, part, way] {
      world.Step(world.kubectl);
      if (way == 7 ? HelmUninstall(world, world.kubectl, {}) : DeleteObject(world, world.kubectl, part).ok())
        world.Count(way < 4   ? Seen::kDeletedByAnnotation
                    : way < 6 ? Seen::kDeletedWithNoGuard
                              : Seen::kDeletedByPermit);
      if (world.cluster.glass_broken && world.random.OneIn(2)) BreakGlass(world, false);
    });
  }

  void Crash() {
    CrashAgent(world_);
    if (!random_.OneIn(8)) return;
    world_.holds_unjudged = !world_.holds_unjudged;
    world_.Say("unjudged volumes are to be held: {}", world_.holds_unjudged);
  }

  void Trouble() {
    if (random_.OneIn(7)) return world_.storage.Stall(world_.Between(1000, 6000));
    const Fault fault =
        OneOf(std::array{Fault::kSlowReads, Fault::kFailedRequests, Fault::kSlowCommits,
                         Fault::kFailedCommits, Fault::kLateWatches, Fault::kUnreachableWebhook});
    const Milliseconds length = world_.Between(1000, 6000);
    world_.Say("{} for {} ms", kFaultNames.at(static_cast<std::size_t>(fault)), length.count());
    world_.Cause(fault, length);
  }

  void Jump() {
    const Seconds length = OneOf(std::array{Seconds(30), 2 * kHour, 100 * kHour});
    JumpWallClock(world_, random_.OneIn(3) ? -length : length);
    latest_offset_ = std::max(latest_offset_, world_.scheduler.wall_offset());
  }

  // Each span ends a little short of a retention, so that the next mishaps meet the expiry.
  void LetTimeGo() {
    if (world_.reviews > 0) return;
    const Seconds span = OneOf(std::array{kShortRetention, kHour, kUsualRetention});
    world_.Skip(span - world_.Between(0, 4000));
    world_.Say("time has passed");
  }

  void ChangePolicy() {
    SetRetention(world_, OneOf(std::array<std::optional<Seconds>, 4>{std::nullopt, Seconds(), kShortRetention,
                                                                     kHour}));
  }

  // Between the agent's reading of a volume and its patch, which is where races are.
  void AmbushPatch() {
    world_.on_volume_patch = [this](const std::string& name) {
      if (random_.OneIn(3)) {
        world_.Count(Seen::kCrashedAtPatch);
        // The patch is lost, or its answer is.
        const auto crash = [&world = world_] {
          if (!world.calm) CrashAgent(world);
        };
        random_.OneIn(2) ? crash() : world_.scheduler.Post(crash, {});
      } else if (world_.storage.volumes().contains(name)) {
        TouchVolume(name);
      }
    };
  }

  void TouchAnyVolume() {
    const auto& volumes = world_.storage.volumes();
    if (!volumes.empty())
      TouchVolume(std::next(volumes.begin(), random_.Below(static_cast<int>(volumes.size())))->first);
  }

  void TouchVolume(const std::string& name) {
    OneOf(std::array{RetainVolume, RetainVolume, KeepTrashedVolume, DeleteVolume, DeleteVolume,
                     ClaimVolumeAgain, ClaimVolumeAgain, ClaimVolumeAgain})(world_, name);
  }

  void Ask(const std::string& command, std::function<absl::Status()> run) {
    if (world_.carol.running || !world_.agent.up()) return;
    world_.Say("carol runs belay {}", command);
    world_.Start(world_.carol, [&world = world_, run = std::move(run)] {
      if (const absl::Status status = run(); !status.ok()) world.Say("carol is told: {}", Message(status));
    });
  }

  void EmptyTrash() {
    const Milliseconds hesitation = world_.Between(0, random_.OneIn(2) ? 10 : 4000);
    Ask("trash empty", [&world = world_, hesitation] { return BelayEmptyTrash(world, hesitation); });
  }

  void Restore() {
    const auto& volumes = world_.storage.volumes();
    const auto trashed = std::ranges::find_if(volumes, IsTrashed);
    // The journal can also bring back one whose PersistentVolume has gone.
    const Part claim = trashed != volumes.end() ? trashed->second.claim : AnyClaim(false);
    if (claim == kPartCount) return;
    Ask("restore --object " + RefOf(claim).name,
        [&world = world_, claim] { return BelayRestore(world, claim); });
  }

  void SkipAndSettle(Clock::duration length) {
    world_.scheduler.Until([&] { return world_.reviews == 0; });
    world_.Skip(length);
    world_.scheduler.Sleep(Seconds(2));
  }

  // A longer skip would hide an expiry that comes too soon.
  void VisitEves() {
    constexpr Seconds kEve{3};
    while (const auto left = world_.trash_referee.ShortestTimeLeft(kEve)) {
      SkipAndSettle(*left - kEve);
      world_.Count(Seen::kKeptToTheEve);
    }
  }

  void CalmDown() {
    world_.Say("the mishaps are over");
    world_.calm = true;
    world_.fault_ends = {};
    // An expiry waits for a clock that has gone back.
    world_.scheduler.JumpWallClock(latest_offset_ - world_.scheduler.wall_offset());
    StartAgent();
    world_.scheduler.Until([&] {
      const auto is_going = [](const Object& object) { return object.terminating; };
      return !world_.alice.running && !world_.kubectl.running && !world_.carol.running &&
             world_.reviews == 0 && std::ranges::none_of(cluster_.objects, is_going);
    });
    // What must stay has its chance to go too. Later rounds are for retries, and the takeovers that follow
    // them.
    const bool has_trash = std::ranges::any_of(world_.storage.volumes(), IsTrashed);
    for (int round = 0;
         round < 8 && ((round == 0 && has_trash) || world_.trash_referee.Outstanding() != nullptr); ++round) {
      world_.scheduler.Sleep(Seconds(1 + round));
      VisitEves();
      SkipAndSettle(kUsualRetention);
    }
    world_.trash_referee.JudgeEnd();
  }

  World& world_;
  Random& random_;
  Cluster& cluster_;
  Chart chart_;
  Seconds latest_offset_{};
};

}  // namespace

void TellTrashStory(World& world) { TrashStory(world).Tell(); }

}  // namespace belay::simulation
