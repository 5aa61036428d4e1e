#include "tests/simulation/agent/advice.h"

#include <absl/strings/str_split.h>

#include "tests/simulation/agent/people.h"

namespace belay::simulation {
namespace {

// Each way on is a sentence that begins so.
constexpr std::string_view kWayOn = ". To ";

std::string After(const std::string& text, std::string_view mark) {
  const std::size_t found = text.find(mark);
  return found == std::string::npos ? "" : text.substr(found + mark.size());
}

}  // namespace

bool RunAdvisedCommand(World& world, const std::string& command) {
  const std::vector<std::string> words = absl::StrSplit(command, ' ');
  if (command.starts_with("kubectl annotate ") && command.ends_with(" helm.sh/resource-policy=keep")) {
    world.Count(Seen::kAdviceToKeep);
    MarkKeep(world, PartNamed({.name = words.at(3)}));
  } else if (command.starts_with("kubectl annotate ") &&
             command.ends_with("=Prune=false,Delete=false --overwrite")) {
    const Part part = PartNamed({.name = words.at(3)});
    MarkKeep(world, part);
    world.cluster.objects.at(part).unpruned = world.cluster.objects.at(part).exists();
  } else if (command == "belay let-go shop -n prod") {
    // The model of Argo CD cannot be let go of.
    if (!world.cluster.tracked && BelayLetGo(world).ok()) world.Count(Seen::kAdviceToLetGo);
  } else if (command.starts_with("belay permit shop -n prod ")) {
    world.referee.PermittedOnAdvice();
    if (command.find("--object") == std::string::npos) CreatePermit(world, kPartCount, Seconds(600));
    for (const std::string& word : words) {
      const std::string name = After(word, "/");
      if (!name.empty()) CreatePermit(world, PartNamed({.name = name}), Seconds(600));
    }
  } else {
    return command.starts_with("belay status ") || command.starts_with("belay history ");
  }
  return true;
}

bool FollowAdvice(World& world, Client& person, Chart& chart) {
  std::string advice = After(person.refusal, kWayOn);
  advice = advice.substr(0, std::min(advice.find(kWayOn), advice.find(" (")));
  if (advice.empty()) return false;
  world.Say("{} follows the advice: to {}", person.name, advice);
  person.advised = true;
  bool known = advice.ends_with("do nothing");
  if (const std::string commands = After(advice, "run: "); !commands.empty()) {
    const std::vector<std::string> each = absl::StrSplit(commands, " && ");
    known = std::ranges::all_of(each, std::bind_front(RunAdvisedCommand, std::ref(world)));
  } else if (advice.find("only at the first install") != std::string::npos) {
    world.Count(Seen::kAdviceToChangeChart);
    chart.reset(kHookClaim);
    known = true;
  }
  if (!known)
    world.referee.Fail(Invariant::kAdviceLosesNoData, "nobody has checked this advice: to " + advice);
  return known;
}

}  // namespace belay::simulation
