#include "agent/cli/arguments.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include <CLI/CLI.hpp>

#include "agent/base/status.h"
#include "agent/model/containers.h"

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
const CLI::Option* FindFlag(const std::vector<const CLI::App*>& path, const std::string& name) {
  for (const CLI::App* command : path | std::views::reverse) {
    if (const CLI::Option* flag = command->get_option_no_throw(name)) return flag;
  }
  return nullptr;
}

std::vector<std::string> ChoicesOf(const CLI::Option& option) {
  if (option.get_type_name().find('|') == std::string::npos) return {};
  return absl::StrSplit(option.get_type_name(), '|');
}

}  // namespace

absl::StatusOr<ObjectRef> ParseObject(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, '/');
  if (parts.size() < 2 || parts.size() > 3 || Contains(parts, ""))
    return InvalidArgument("\"{}\" is not Kind/name or Kind/namespace/name", text);
  return ObjectRef{
      .kind = CanonicalKind(parts[0]), .ns = parts.size() == 3 ? parts[1] : "", .name = parts.back()};
}

Completion Complete(const CLI::App& root, std::span<const std::string> words) {
  Completion completion;
  if (words.empty()) return completion;
  std::vector<const CLI::App*> path = {&root};
  const CLI::Option* awaiting_value = nullptr;
  int arguments = 0;
  for (const std::string& word : words.first(words.size() - 1)) {
    const std::vector<const CLI::App*> subcommands = path.back()->get_subcommands({});
    if (awaiting_value != nullptr) {
      completion.values[awaiting_value->get_name()] = word;
      awaiting_value = nullptr;
    } else if (word.starts_with('-')) {
      const std::size_t name_end = word.starts_with("--") ? word.find('=') : 2;
      const CLI::Option* flag = FindFlag(path, word.substr(0, name_end));
      if (flag == nullptr || flag->get_items_expected_min() == 0) continue;
      if (name_end >= word.size()) {
        awaiting_value = flag;
      } else {
        completion.values[flag->get_name()] = word.substr(name_end + (word[name_end] == '=' ? 1 : 0));
      }
    } else if (const auto* next = FindBy(subcommands, &CLI::App::get_name, word)) {
      path.push_back(*next);
    } else {
      ++arguments;
    }
  }

  std::vector<std::string>& candidates = completion.candidates;
  if (awaiting_value != nullptr) {
    candidates = ChoicesOf(*awaiting_value);
  } else if (words.back().starts_with('-')) {
    for (const CLI::App* command : path) {
      for (const CLI::Option* flag : command->get_options(&CLI::Option::nonpositional))
        candidates.push_back(flag->get_name());
    }
  } else if (arguments == 0) {
    candidates = Transformed(path.back()->get_subcommands({}), &CLI::App::get_name);
    for (const CLI::Option* argument : path.back()->get_options(&CLI::Option::get_positional)) {
      Append(candidates, ChoicesOf(*argument));
      completion.releases |= argument->get_name() == "NAME";
    }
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
