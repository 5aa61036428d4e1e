#include "agent/cli/words.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "agent/base/status.h"

namespace belay::cli {
namespace {

constexpr std::string_view kBash = R"sh(_belay() {
  local line=${COMP_LINE:0:COMP_POINT} words
  read -ra words <<<"$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  mapfile -t COMPREPLY < <("${words[0]}" __complete "${words[@]:1}" 2>/dev/null </dev/null)
}
complete -o default -F _belay belay kubectl-belay
)sh";

constexpr std::string_view kZsh = R"sh(#compdef belay kubectl-belay
_belay() {
  local -a found
  found=(${(f)"$("${words[1]}" __complete "${(@)words[2,CURRENT]}" 2>/dev/null </dev/null)"})
  if (($#found)); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _belay ]]; then _belay "$@"; else compdef _belay belay kubectl-belay; fi
)sh";

constexpr std::string_view kFish = R"sh(function __belay_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l found ($words[1] __complete $words[2..-1] "$current" 2>/dev/null </dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$current"
    end
end
complete -c belay -c kubectl-belay -f -a '(__belay_complete)'
)sh";

std::string CanonicalKind(const std::string& kind) {
  constexpr std::array<std::pair<const char*, const char*>, 4> kShortNames = {{
      {"PersistentVolumeClaim", "pvc"},
      {"PersistentVolume", "pv"},
      {"Namespace", "ns"},
      {"CustomResourceDefinition", "crd"},
  }};
  const std::string lower = absl::AsciiStrToLower(kind);
  for (const auto& [full, brief] : kShortNames) {
    for (const std::string& spelling : {absl::AsciiStrToLower(full), std::string(brief)}) {
      if (lower == spelling || lower == spelling + "s") return full;
    }
  }
  return kind;
}

// The innermost command's flag wins.
const Flag* FindFlag(const std::vector<const CommandTree*>& path, const std::string& name) {
  const Flag* found = nullptr;
  for (const CommandTree* command : path) {
    for (const Flag& flag : command->flags) {
      if (std::ranges::count(flag.names, name) > 0) found = &flag;
    }
  }
  return found;
}

}  // namespace

absl::StatusOr<Seconds> ParseDuration(const std::string& text) {
  const std::size_t days_end = text.find('d');
  const std::string rest = days_end == std::string::npos ? text : text.substr(days_end + 1);
  std::uint32_t days = 0;
  absl::Duration duration;
  const bool parsed = (days_end == std::string::npos || absl::SimpleAtoi(text.substr(0, days_end), &days)) &&
                      (rest.empty() || absl::ParseDuration(rest, &duration));
  duration += absl::Hours(24) * days;
  if (!parsed || text.find('-') != std::string::npos || duration < absl::Seconds(1) ||
      duration > absl::Hours(24 * 3650)) {
    return InvalidArgument("\"{}\" is not a duration from 1s to 3650d, such as 90s, 10m, 1h30m or 7d", text);
  }
  return absl::ToChronoSeconds(duration);
}

absl::StatusOr<ObjectRef> ParseObject(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '/');
  if (parts.size() < 2 || parts.size() > 3 || std::ranges::count(parts, "") > 0)
    return InvalidArgument("\"{}\" is not Kind/name or Kind/namespace/name", text);
  return ObjectRef{
      .kind = CanonicalKind(parts[0]), .ns = parts.size() == 3 ? parts[1] : "", .name = parts.back()};
}

Completion Complete(const CommandTree& root, std::span<const std::string> words) {
  Completion completion;
  if (words.empty()) return completion;
  std::vector<const CommandTree*> path = {&root};
  const Flag* awaiting_value = nullptr;
  int arguments = 0;
  for (const std::string& word : words.first(words.size() - 1)) {
    const std::vector<CommandTree>& subcommands = path.back()->subcommands;
    if (awaiting_value != nullptr) {
      completion.values[awaiting_value->names[0]] = word;
      awaiting_value = nullptr;
    } else if (word.starts_with('-')) {
      const std::size_t name_end = word.starts_with("--") ? word.find('=') : 2;
      const Flag* flag = FindFlag(path, word.substr(0, name_end));
      if (flag == nullptr || !flag->takes_value) continue;
      if (name_end >= word.size()) {
        awaiting_value = flag;
      } else {
        completion.values[flag->names[0]] = word.substr(name_end + (word[name_end] == '=' ? 1 : 0));
      }
    } else if (const auto next = std::ranges::find(subcommands, word, &CommandTree::name);
               next != subcommands.end()) {
      path.push_back(&*next);
    } else {
      ++arguments;
    }
  }

  std::vector<std::string>& candidates = completion.candidates;
  if (awaiting_value != nullptr) {
    candidates = awaiting_value->choices;
  } else if (words.back().starts_with('-')) {
    for (const CommandTree* command : path) {
      for (const Flag& flag : command->flags) candidates.push_back(flag.names[0]);
    }
  } else if (arguments == 0) {
    candidates = path.back()->choices;
    for (const CommandTree& command : path.back()->subcommands) candidates.push_back(command.name);
    completion.releases = path.back()->takes_release;
  }
  std::erase_if(candidates, [&](const std::string& each) { return !each.starts_with(words.back()); });
  std::ranges::sort(candidates);
  candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
  return completion;
}

std::string_view CompletionScript(std::string_view shell) {
  if (shell == "zsh") return kZsh;
  return shell == "fish" ? kFish : kBash;
}

}  // namespace belay::cli
