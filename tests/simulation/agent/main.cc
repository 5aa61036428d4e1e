// simulate --runs N [--seed FIRST] [--jobs J] [--failures F]   tries N seeds, or until F have failed in a job
// simulate --seed S                                            prints the trace of one
// simulate --scenarios FOLDER [--rewrite]                      checks the text scenarios, or regenerates them
// With --story trash, a seed tells the trash's story.
#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <optional>
#include <span>
#include <string_view>

#include "tests/simulation/agent/run.h"
#include "tests/simulation/agent/scenario.h"

namespace belay::simulation {
namespace {

// Fewer runs may miss a rare event by chance.
constexpr std::uint64_t kRunsThatSeeEverything = 5000;

struct Arguments {
  std::uint64_t runs = 0;
  std::uint64_t seed = 1;
  std::uint64_t jobs = 1;
  std::uint64_t failures = 1;
  std::string scenarios;
  bool rewrite = false;
  bool trash = false;
};

std::optional<Arguments> Parse(std::span<char*> words) {
  Arguments arguments;
  const std::map<std::string_view, std::uint64_t*> numbers = {{"--runs", &arguments.runs},
                                                              {"--seed", &arguments.seed},
                                                              {"--jobs", &arguments.jobs},
                                                              {"--failures", &arguments.failures}};
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view flag = words[i];
    if (flag == "--rewrite") {
      arguments.rewrite = true;
      continue;
    }
    if (++i == words.size()) return std::nullopt;
    if (flag == "--scenarios") {
      arguments.scenarios = words[i];
    } else if (flag == "--story" && std::string_view(words[i]) == "trash") {
      arguments.trash = true;
    } else if (!numbers.contains(flag) || !absl::SimpleAtoi(words[i], numbers.at(flag)) ||
               *numbers.at(flag) == 0) {
      return std::nullopt;
    }
  }
  return words.empty() ? std::nullopt : std::optional(arguments);
}

bool Passes(std::uint64_t seed, bool trash, Tally& tally, bool trace) {
  try {
    const std::optional<Violation> violation = RunSeed(seed, trash, tally, trace);
    if (!violation) return true;
    fmt::print("Seed {} breaks \"{}\": {}\n", seed, TextOf(violation->invariant), violation->detail);
    std::fflush(stdout);
    return false;
  } catch (const std::exception& error) {
    fmt::print("Seed {} cannot be finished: {}\n", seed, error.what());
    std::fflush(stdout);
    _exit(1);
  }
}

// Each job is a process, which takes every so-manyth seed.
bool RunJobs(const Arguments& arguments, Tally& total) {
  void* const shared = mmap(nullptr, arguments.jobs * sizeof(Tally), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return false;
  const std::span tallies(static_cast<Tally*>(shared), arguments.jobs);
  const auto work = [&](std::uint64_t job) {
    std::uint64_t failures = 0;
    for (std::uint64_t run = job; run < arguments.runs && failures < arguments.failures;
         run += arguments.jobs)
      failures += Passes(arguments.seed + run, arguments.trash, tallies[job], false) ? 0 : 1;
    return failures == 0;
  };
  bool passed = true;
  for (std::uint64_t job = 1; job < arguments.jobs; ++job) {
    const pid_t child = fork();
    if (child == 0) _exit(work(job) ? 0 : 1);
    passed = passed && child > 0;
  }
  passed = work(0) && passed;
  for (int status = 0; wait(&status) > 0;) passed = passed && status == 0;
  for (const Tally& tally : tallies) std::ranges::transform(total, tally, total.begin(), std::plus());
  return passed;
}

bool Simulate(const Arguments& arguments) {
  Tally tally{};
  if (arguments.runs == 0) return Passes(arguments.seed, arguments.trash, tally, true);
  const bool passed = RunJobs(arguments, tally);
  bool vacuous = false;
  for (std::size_t i = 0; i < tally.size() && (passed || arguments.failures > 1); ++i) {
    const auto what = static_cast<Seen>(i);
    if (!IsInStory(what, arguments.trash)) continue;
    const bool rare =
        what == Seen::kLostBeyondPlan || what == Seen::kLostLeftover || what == Seen::kErasedAfterRemaking;
    const bool missed = tally.at(i) == 0 && arguments.runs >= kRunsThatSeeEverything && !rare;
    fmt::print("{:>10}  {}{}\n", tally.at(i), kSeenNames.at(i),
               missed ? ": NEVER, so the runs prove too little" : "");
    vacuous = vacuous || missed;
  }
  if (passed) fmt::print("No invariant broke in {} runs.\n", arguments.runs);
  if (!passed)
    fmt::print("To replay a seed, run: scripts/simulate {}--seed SEED\n",
               arguments.trash ? "--story trash " : "");
  return passed && !vacuous;
}

}  // namespace
}  // namespace belay::simulation

int main(int argc, char** argv) {
  namespace simulation = belay::simulation;
  const auto arguments = simulation::Parse(std::span(argv, argc).subspan(1));
  if (!arguments) {
    fmt::print(stderr,
               "usage: simulate [--story trash] --runs N [--seed FIRST] [--jobs J] [--failures F], "
               "simulate [--story trash] --seed S, or simulate --scenarios FOLDER [--rewrite]\n");
    return 2;
  }
  spdlog::set_level(spdlog::level::off);
  // Otherwise each compression of a record maps its buffers anew.
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  const bool passed = arguments->scenarios.empty()
                          ? simulation::Simulate(*arguments)
                          : simulation::CheckScenarios(arguments->scenarios, arguments->rewrite);
  return passed ? 0 : 1;
}
