#include "agent/helm/ignore.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <fnmatch.h>

#include "agent/base/status.h"

namespace belay::helm {

absl::StatusOr<std::vector<IgnoreRule>> ParseIgnoreRules(const std::string& text) {
  std::vector<IgnoreRule> rules = {{.glob = "templates/.?*", .whole_path = true}, {.glob = ".git"}};
  for (absl::string_view line : absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line[0] == '#') continue;
    if (absl::StrContains(line, "**")) return InvalidArgument(".helmignore: Helm does not support **");
    IgnoreRule& rule = rules.emplace_back();
    rule.negated = absl::ConsumePrefix(&line, "!");
    rule.folders_only = absl::ConsumeSuffix(&line, "/");
    rule.whole_path = absl::StrContains(line, '/');
    rule.glob = std::string(absl::StripPrefix(line, "/"));
  }
  return rules;
}

// Unlike in Git, a negated rule takes nothing back: it ignores all that it does not match.
bool IsIgnored(const std::vector<IgnoreRule>& rules, const std::filesystem::path& path, bool folder) {
  return std::ranges::any_of(rules, [&](const IgnoreRule& rule) {
    const std::filesystem::path subject = rule.whole_path ? path : path.filename();
    const bool matches =
        (folder || !rule.folders_only) && fnmatch(rule.glob.c_str(), subject.c_str(), FNM_PATHNAME) == 0;
    return matches != rule.negated;
  });
}

}  // namespace belay::helm
