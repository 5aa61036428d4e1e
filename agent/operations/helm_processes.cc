#include "agent/operations/context.h"

#include <absl/strings/str_split.h>

#include <filesystem>
#include <span>

#include "agent/base/files.h"

namespace belay::operations {
namespace {

constexpr std::array<std::string_view, 7> kVerbs = {"install", "upgrade", "rollback", "uninstall",
                                                    "delete",  "del",     "un"};
constexpr std::size_t kMaxCommandLine = std::size_t{2} << 20;

// Empty when the command line names none.
std::string NamespaceOf(std::span<const std::string> argv) {
  std::string ns;
  for (std::size_t i = 1; i < argv.size(); ++i) {
    if ((argv[i] == "-n" || argv[i] == "--namespace") && i + 1 < argv.size()) ns = argv[i + 1];
    if (argv[i].starts_with("--namespace=") || argv[i].starts_with("-n="))
      ns = argv[i].substr(argv[i].find('=') + 1);
  }
  return ns;
}

// Helm's verb when `argv` installs, upgrades, rolls back or uninstalls the release; otherwise empty.
// A command line need not show its namespace or cluster, so this errs towards a match.
std::string HelmVerbFor(std::span<const std::string> argv, const ReleaseKey& key) {
  if (argv.empty() || !std::filesystem::path(argv[0]).filename().string().starts_with("helm")) return "";
  const auto verb = std::ranges::find_first_of(argv, kVerbs);
  const std::string ns = NamespaceOf(argv);
  const bool dry_run = std::ranges::any_of(argv, [](const std::string& word) {
    return word == "--dry-run" || word == "--dry-run=server" || word == "--dry-run=client";
  });
  const bool names_it = verb != argv.end() && std::find(verb + 1, argv.end(), key.name) != argv.end();
  return names_it && !dry_run && (ns.empty() || ns == key.ns) ? *verb : "";
}

}  // namespace

std::vector<std::string> FindHelmProcesses(const ReleaseKey& key) {
  std::vector<std::string> found;
  std::error_code ignored;
  for (const auto& process : std::filesystem::directory_iterator("/proc", ignored)) {
    const absl::StatusOr<std::string> command = ReadFile(process.path() / "cmdline", kMaxCommandLine);
    if (!command.ok()) continue;
    const std::vector<std::string> argv = absl::StrSplit(*command, '\0');
    if (const std::string verb = HelmVerbFor(argv, key); !verb.empty()) {
      found.push_back(
          fmt::format("helm {} is running as process {}", verb, process.path().filename().string()));
    }
  }
  return found;
}

}  // namespace belay::operations
