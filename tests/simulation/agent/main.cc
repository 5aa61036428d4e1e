// simulate --runs N [--seed FIRST] tries N seeds. simulate --seed S prints the trace of one.
#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <span>
#include <string_view>

#include "tests/simulation/agent/scenario.h"

namespace belay::simulation {
namespace {

// Fewer runs may miss a rare event by chance.
constexpr std::uint64_t kRunsThatSeeEverything = 5000;

struct Arguments {
  std::optional<std::uint64_t> runs;
  std::optional<std::uint64_t> seed;
};

std::optional<Arguments> Parse(std::span<char*> words) {
  Arguments arguments;
  if (words.empty() || words.size() % 2 != 0) return std::nullopt;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    const std::string_view flag = words[i];
    const std::string_view text = words[i + 1];
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size() || (flag != "--runs" && flag != "--seed"))
      return std::nullopt;
    (flag == "--runs" ? arguments.runs : arguments.seed) = value;
  }
  return arguments.runs == 0U ? std::nullopt : std::optional(arguments);
}

int Simulate(const Arguments& arguments) {
  const std::uint64_t runs = arguments.runs.value_or(1);
  Tally tally{};
  for (std::uint64_t run = 0; run < runs; ++run) {
    const std::uint64_t seed = arguments.seed.value_or(1) + run;
    if (const std::optional<Violation> violation = RunScenario(seed, tally, !arguments.runs)) {
      fmt::print("Seed {0} breaks \"{1}\": {2}\nTo replay it, run: scripts/simulate --seed {0}\n", seed,
                 TextOf(violation->invariant), violation->detail);
      return 1;
    }
  }
  bool vacuous = false;
  for (std::size_t i = 0; i < tally.size() && arguments.runs; ++i) {
    const bool missed = tally.at(i) == 0 && runs >= kRunsThatSeeEverything;
    fmt::print("{:>10}  {}{}\n", tally.at(i), kSeenNames.at(i),
               missed ? ": NEVER, so the runs prove too little" : "");
    vacuous = vacuous || missed;
  }
  fmt::print("No invariant broke in {} run{}.\n", runs, runs == 1 ? "" : "s");
  return vacuous ? 1 : 0;
}

}  // namespace
}  // namespace belay::simulation

int main(int argc, char** argv) {
  if (const auto arguments = belay::simulation::Parse(std::span(argv, argc).subspan(1))) {
    return belay::simulation::Simulate(*arguments);
  }
  fmt::print(stderr, "usage: simulate --runs N [--seed FIRST], or simulate --seed S\n");
  return 2;
}
