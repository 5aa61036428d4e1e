#include "tests/simulation/agent/scenario.h"

#include <absl/strings/str_split.h>

#include <fstream>

#include "agent/base/status.h"
#include "agent/core/engine.h"
#include "tests/simulation/agent/advice.h"
#include "tests/simulation/agent/api_server.h"
#include "tests/simulation/agent/convergence.h"
#include "tests/simulation/agent/people.h"
#include "tests/simulation/agent/trash_people.h"

namespace belay::simulation {
namespace {

// What the agent does unasked after a command belongs to that command's output.
constexpr Seconds kTimeToSettle{2};

template <typename Enum, typename Names>
Enum Named(const Names& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw std::invalid_argument(fmt::format("there is no \"{}\"", name));
  return static_cast<Enum>(found - names.begin());
}

// The words of one line.
class Command {
 public:
  explicit Command(const std::string& line) : words_(absl::StrSplit(line, ' ', absl::SkipEmpty())) {}

  // Each of these takes what it finds.
  bool Flag(std::string_view word) { return std::erase(words_, word) > 0; }
  std::string Word() {
    if (words_.empty()) throw std::invalid_argument("a word is missing");
    std::string word = std::move(words_.front());
    words_.erase(words_.begin());
    return word;
  }
  int Number() { return std::stoi(Word()); }
  Part Object() {
    const std::string name = Word();
    const Part part = PartNamed({.name = name});
    if (part == kPartCount) throw std::invalid_argument("there is no object " + name);
    return part;
  }
  Chart Objects() {
    Chart chart;
    while (!empty()) chart.set(Object());
    return chart;
  }
  bool empty() const { return words_.empty(); }

 private:
  std::vector<std::string> words_;
};

class Interpreter {
 public:
  explicit Interpreter(World& world) : world_(world) {}

  void Do(const std::string& line) {
    static const std::map<std::string, void (Interpreter::*)(Command&)> kVerbs = {
        {"start", &Interpreter::Start},
        {"agent", &Interpreter::AgentDoes},
        {"engine", &Interpreter::EngineDoes},
        {"helm", &Interpreter::Helm},
        {"kubectl", &Interpreter::Kubectl},
        {"belay", &Interpreter::Belay},
        {"world", &Interpreter::WorldDoes},
        {"status", &Interpreter::Status},
        {"volume", &Interpreter::VolumeGets},
        {"follow-advice", &Interpreter::Follow},
        {"follow-remedy", &Interpreter::FollowStatus}};
    Command command(line);
    background_ = command.Flag("&");
    const bool quiet = command.Flag(">/dev/null");
    const auto verb = kVerbs.find(command.Word());
    if (verb == kVerbs.end()) throw std::invalid_argument("there is no such command");
    const std::size_t before = output.size();
    (this->*verb->second)(command);
    if (!command.empty()) throw std::invalid_argument("it has no use for " + command.Word());
    world_.scheduler.Sleep(kTimeToSettle);
    if (quiet) output.resize(before);
  }

  std::string output;

 private:
  void RunAs(Client& client, std::function<bool()> work) {
    if (client.running) throw std::invalid_argument(fmt::format("{} is still at work", client.name));
    client.refusal.clear();
    last_client_ = &client;
    world_.Start(client, [&world = world_, &client, work = std::move(work)] {
      if (!work()) world.Say("{}: failed", client.name);
    });
    if (!background_) world_.scheduler.Until([&] { return !client.running; }, Clock::now() + Seconds(600));
  }

  void Start(Command& command) {
    command.Flag("--trash");
    SetUpEngine(world_,
                command.empty() ? EngineKind::kNone : Named<EngineKind>(kEngineNames, command.Word()));
    StartAgent();
  }

  void StartAgent() {
    world_.agent.Start();
    world_.scheduler.Until([&] { return world_.agent.up(); }, Clock::now() + Seconds(60));
  }

  void AgentDoes(Command& command) {
    if (command.Flag("crashes")) {
      if (!command.Flag("at")) return world_.agent.Crash();
      world_.on_request = [&world = world_, part = command.Object()](const Admission& request) {
        if (request.part == part) world.agent.Crash();
      };
    }
    if (command.Flag("loses-journal")) return world_.agent.LoseJournal();
    if (command.Flag("starts")) return StartAgent();
    if (command.Flag("has")) {
      const auto fault = Named<Fault>(kFaultNames, command.Word());
      world_.Cause(fault, Seconds(command.Number()));
    }
  }

  void EngineDoes(Command& command) {
    Engine& engine = world_.engine;
    world_.referee.Interfered();
    if (command.Flag("restarts")) return RestartEngine(world_);
    if (command.Flag("deploys")) {
      engine.chart = command.Objects();
      engine.wanted = true;
      engine.applied = engine.failing = false;
    }
    if (command.Flag("drops")) engine.wanted = false;
    if (command.Flag("wants-it-back")) engine.wanted = true;
    engine.mistaken = command.Flag("errs");
    engine.reinstalls = engine.reinstalls || command.Flag("reinstalls");
    command.Flag("retries");
    PublishEngine(world_);
    RunAs(world_.controller, [&world = world_] {
      Reconcile(world);
      return true;
    });
  }

  void Helm(Command& command) {
    Client& helm = command.Flag("--elsewhere") ? world_.bob : world_.alice;
    if (command.Flag("dies")) return helm.Kill();
    helm.helm4 = command.Flag("--v4");
    const HelmFlags flags{.atomic = command.Flag("--atomic"),
                          .no_hooks = command.Flag("--no-hooks"),
                          .max_history = command.Flag("--history-max=2") ? 2 : 10};
    if (command.Flag("uninstall"))
      return RunAs(helm, [&, flags] { return HelmUninstall(world_, helm, flags); });
    if (command.Flag("upgrade") || command.Flag("install"))
      RunAs(helm, [&, flags, chart = command.Objects()] { return HelmDeploy(world_, helm, chart, flags); });
  }

  void Kubectl(Command& command) {
    const auto verb = command.Word();
    const Part part = command.Object();
    if (verb == "keep") return MarkKeep(world_, part);
    if (verb == "adopt") return SetAdopted(world_, part, true);
    if (verb == "scale") return Scale(world_, command.Number());
    if (verb != "create" && verb != "delete") throw std::invalid_argument("kubectl cannot " + verb);
    Client& kubectl = world_.kubectl;
    RunAs(kubectl, [&, verb, part] {
      return (verb == "create" ? CreateObject(world_, kubectl, part) : DeleteObject(world_, kubectl, part))
          .ok();
    });
  }

  void Belay(Command& command) {
    if (command.Flag("permit"))
      return GrantPermit(world_, command.empty() ? kPartCount : command.Object(), Seconds(600));
    absl::Status status;
    const std::size_t before = output.size();
    if (command.Flag("recover")) {
      status = BelayRecover(world_, command.Flag("--writer-gone"));
    } else if (command.Flag("delete")) {
      v1::DeleteSpec spec;
      spec.set_crds(command.Flag("--crds"));
      spec.set_abandon_blocked(command.Flag("--abandon-blocked"));
      question_ = PlanDelete(world_, spec);
      status = command.Flag("--yes") && question_.ok() ? AnswerYes(world_, *question_) : question_.status();
    } else if (command.Flag("trash") && command.Flag("empty")) {
      status = BelayEmptyTrash(world_, {});
    } else if (command.Flag("restore")) {
      status = BelayRestore(world_, command.Object());
    } else if (command.Flag("yes")) {
      status = AnswerYes(world_, question_.value());
    }
    // An operation that began has said how it ended.
    if (!status.ok() && output.find("belay begins", before) == std::string::npos)
      world_.Say("belay: {}", Message(status));
  }

  void VolumeGets(Command& command) {
    constexpr std::array<std::string_view, 3> kDeeds = {"retained", "deleted", "claimed"};
    const std::string name = command.Word();
    std::array{RetainVolume, DeleteVolume, ClaimVolumeAgain}.at(Named<std::size_t>(kDeeds, command.Word()))(
        world_, name);
  }

  void Follow(Command& /*command*/) {
    Chart chart;
    FollowAdvice(world_, *last_client_, chart);
  }

  void FollowStatus(Command& /*command*/) {
    FollowRemedy(world_, core::Assess(world_.agent.Status()).remedy);
  }

  void WorldDoes(Command& command) {
    constexpr std::array<std::string_view, 3> kOutcomes = {"succeed", "fail", "hang"};
    constexpr std::array<std::string_view, 3> kDamages = {"loses-all-records", "loses-record",
                                                          "corrupts-record"};
    const std::string what = command.Word();
    if (what == "recreates-permit") return RecreatePermit(world_);
    if (what == "hooks" || what == "workloads") {
      (what == "hooks" ? world_.hooks : world_.workloads) = Named<Outcome>(kOutcomes, command.Word());
    } else if (what == "nodes") {
      SetNodes(world_, Named<bool>(std::array<std::string_view, 2>{"go", "come"}, command.Word()));
    } else if (what == "deletes-claims") {
      world_.cluster.deletes_claims = true;
    } else if (what == "binds") {
      world_.cluster.bound_claim = command.Object();
    } else if (what == "waits") {
      world_.scheduler.Sleep(Seconds(command.Number()));
    } else if (what == "skips") {
      world_.Skip(Seconds(command.Number()));
    } else if (what == "clock-jumps") {
      JumpWallClock(world_, Seconds(command.Number()));
    } else if (what == "storage-stalls") {
      world_.storage.Stall(Seconds(command.Number()));
    } else if (what == "breaks-glass") {
      BreakGlass(world_, true);
    } else if (what == "retention") {
      SetRetention(world_, Seconds(command.Number()));
    } else if (what == "policy") {
      SetPolicy(world_, {.teardown = {.unattended = command.Flag("unattended")},
                         .auto_rollback = command.Flag("autoRollback")});
    } else {
      const auto damage = Named<Damage>(kDamages, what);
      DamageHistory(world_, damage,
                    command.empty() ? world_.cluster.records.begin()->first : command.Number());
    }
  }

  void Status(Command& /*command*/) {
    const Cluster& cluster = world_.cluster;
    std::string records;
    for (const auto& [revision, record] : cluster.records)
      records += fmt::format(" {}={}", revision, record.corrupt ? "corrupt" : ToString(record.status));
    Chart live;
    for (std::size_t part = 0; part < live.size(); ++part) live[part] = cluster.objects.at(part).exists();
    world_.Say("records [{} ], objects {}", records, NamesIn(live));
    for (const auto& [name, volume] : world_.storage.volumes())
      world_.Say("{}: {}, {}, labelled \"{}\"", name, volume.phase, volume.policy, volume.label());
    if (!world_.agent.up()) return;
    const ReleaseSnapshot snapshot = world_.agent.Status();
    const core::Diagnosis diagnosis = core::Assess(snapshot);
    world_.Say("{}, {}{}{}", ToString(snapshot.release->level), ToString(diagnosis.state),
               diagnosis.problem.empty() ? "" : ": ", diagnosis.problem);
  }

  World& world_;
  Client* last_client_ = &world_.alice;
  bool background_ = false;
  absl::StatusOr<Question> question_;
};

// Returns the file as it should be: its comments, commands and blank lines, with the output indented.
std::string Replay(const std::string& text, bool& sound) {
  Tally tally{};
  Interpreter* interpreter = nullptr;
  const auto print = [&](const std::string& said) {
    for (const auto& line : absl::StrSplit(said, '\n'))
      interpreter->output += "  " + std::string(line) + "\n";
  };
  World world({.scripted = true,
               .as_json = true,
               .trash = text.find("start --trash") != std::string::npos,
               .print = print},
              tally);
  Interpreter own(world);
  interpreter = &own;
  std::string replayed;
  world.Run([&] {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with(' ')) continue;
      own.output += line + "\n";
      try {
        if (!line.empty() && !line.starts_with('#')) own.Do(line);
      } catch (const std::exception& error) {
        print(std::string("ERROR: ") + error.what());
        sound = false;
      }
    }
    replayed = own.output;
  });
  sound = sound && !world.referee.violation();
  return replayed;
}

}  // namespace

bool CheckScenarios(const std::filesystem::path& folder, bool rewrite) {
  std::set<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".txt") files.insert(entry.path());
  }
  std::size_t passed = 0;
  for (const std::filesystem::path& file : files) {
    std::ostringstream expected;
    expected << std::ifstream(file).rdbuf();
    bool sound = true;
    const std::string replayed = Replay(expected.str(), sound);
    if (rewrite) std::ofstream(file) << replayed;
    if (sound && (rewrite || replayed == expected.str())) {
      ++passed;
    } else {
      fmt::print("{} went otherwise:\n{}\n", file.string(), replayed);
    }
  }
  fmt::print("{} of {} scenarios went as written.\n", passed, files.size());
  return passed == files.size() && passed > 0;
}

}  // namespace belay::simulation
