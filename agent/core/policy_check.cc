#include "agent/core/policy_check.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <numeric>

#include "agent/core/classify.h"

namespace belay::core {
namespace {

using FaultReason = PolicyFault::Reason;

constexpr std::size_t kLongestLabel = 63;

// Shows what cannot be seen, such as a tab or a no-break space.
std::string InQuotes(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c >= ' ' && c <= '~' ? std::string{c} : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
  }
  return quoted + '"';
}

std::string InBraces(const GroupKind& kind) {
  return fmt::format("{{group: {}, kind: {}}}", InQuotes(kind.group), InQuotes(kind.kind));
}

// The parts of what may be several entries written as one.
std::vector<std::string> WordsOf(const std::string& text) {
  const auto is_gap = [](char c) {
    return c <= ' ' || c > '~' || std::string_view(",;|\"'").find(c) != std::string::npos;
  };
  std::string plain = text;
  std::ranges::replace_if(plain, is_gap, ' ');
  return absl::StrSplit(plain, ' ', absl::SkipEmpty());
}

// Whether at most two letters differ, or one in a short word.
bool IsTypoOf(std::string_view a, std::string_view b) {
  const std::size_t limit = std::min(a.size(), b.size()) < 4 ? 0 : std::min(a.size(), b.size()) < 6 ? 1 : 2;
  if (std::max(a.size(), b.size()) - std::min(a.size(), b.size()) > limit) return false;
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t best =
          std::min({row[at] + 1, row[at - 1] + 1, diagonal + (letter == b[at - 1] ? 0 : 1)});
      diagonal = std::exchange(row[at], best);
    }
  }
  return row.back() <= limit;
}

// Names.

struct NameRule {
  std::string_view inner;  // What it may hold between its ends, besides lower-case letters and digits.
  bool any_case = false;
  std::size_t longest = kLongestLabel;
};
constexpr NameRule kNamespaceRule{"-"};
constexpr NameRule kReleaseRule{"-."};
constexpr NameRule kChartRule{"-._+", true, 253};
constexpr NameRule kSubdomainRule{"-.", false, 253};
constexpr NameRule kObjectRule{"-._:@+", true, 253};

bool CanMatch(std::string_view pattern, const NameRule& rule, bool wildcards) {
  std::size_t length = 0;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const char c = pattern[at];
    if (wildcards && c == '*') continue;
    ++length;
    if (wildcards && c == '[') {
      at = pattern.find(']', at + 2);
      if (at == std::string_view::npos) return false;
      continue;
    }
    const bool anywhere = absl::ascii_islower(c) || absl::ascii_isdigit(c) ||
                          (rule.any_case && absl::ascii_isupper(c)) || (wildcards && c == '?');
    if (!anywhere && (at == 0 || at + 1 == pattern.size() || rule.inner.find(c) == std::string_view::npos))
      return false;
  }
  return !pattern.empty() && length <= rule.longest;
}

// Undoes the habits of other tools: lists in one text, regular expressions, NAMESPACE/NAME and REPO/CHART.
std::string NameHint(const std::string& entry, const NameRule& rule, bool wildcards) {
  std::vector<std::string> words = WordsOf(entry);
  for (std::string& word : words) {
    word = absl::StrReplaceAll(word.substr(word.rfind('/') + 1),
                               {{".*", "*"}, {".+", "?*"}, {"^", ""}, {"$", ""}, {"(", ""}, {")", ""}});
    if (!rule.any_case) word = absl::StrReplaceAll(absl::AsciiStrToLower(word), {{"_", "-"}});
    if (!CanMatch(word, rule, wildcards)) return "";
  }
  const std::string list = fmt::to_string(fmt::join(Transformed(words, InQuotes), ", "));
  return words.size() > 1 ? "[" + list + "]" : list;
}

void CheckSelector(const std::string& field, const std::vector<std::string>& entries, const NameRule& rule,
                   const std::set<std::string>& present, std::vector<PolicyFault>& faults) {
  for (std::size_t index = 0; index < entries.size(); ++index) {
    const std::string& entry = entries[index];
    if (std::ranges::any_of(present, [&](const std::string& name) { return MatchesPattern(entry, name); }))
      continue;
    PolicyFault fault{FaultReason::kNoRelease, fmt::format("spec.selector.{}[{}]", field, index),
                      InQuotes(entry)};
    const std::string lower = absl::AsciiStrToLower(entry);
    // `helm list` shows a chart with its version.
    const auto is_meant = [&](const std::string& name) {
      const bool versioned =
          rule.any_case && entry.starts_with(name + "-") && entry.find('.', name.size()) != std::string::npos;
      return versioned || IsTypoOf(lower, absl::AsciiStrToLower(name));
    };
    if (!CanMatch(entry, rule, /*wildcards=*/true)) {
      fault.reason = FaultReason::kBadName;
      fault.hint = NameHint(entry, rule, /*wildcards=*/true);
    } else if (const std::string* meant = FindIf(present, is_meant)) {
      fault.hint = InQuotes(*meant);
    }
    faults.push_back(std::move(fault));
  }
}

// Kinds.

bool IsApiVersion(std::string_view word) {
  return word.size() > 1 && word[0] == 'v' && absl::ascii_isdigit(word[1]) &&
         word.find('.') == std::string_view::npos;
}

// In lower case, with no blanks and no version, and with the group taken out of "deployments.apps".
GroupKind Tidied(const GroupKind& written) {
  const auto first_word = [](const std::string& text) {
    const std::vector<std::string> words = WordsOf(absl::AsciiStrToLower(text));
    return words.empty() ? "" : words.front();
  };
  std::string group = first_word(written.group);
  std::string kind = first_word(written.kind);
  if (const std::size_t slash = kind.rfind('/'); slash != std::string::npos) {
    group = kind.substr(0, slash);
    kind.erase(0, slash + 1);
  } else if (const std::size_t dot = kind.find('.'); dot != std::string::npos) {
    group = kind.substr(dot + 1);
    kind.erase(dot);
  }
  group = group.substr(0, group.find('/'));
  return {group == "core" || group == "*" || IsApiVersion(group) ? "" : group, kind};
}

// The served kind that comes closest: by kubectl's spellings before a typo, and in the same group first.
const Resource* Closest(const GroupKind& tidy, const Catalog& catalog) {
  const Resource* best = nullptr;
  int best_rank = 4;
  for (const auto& [kind, resource] : catalog.resources) {
    const std::string lower = absl::AsciiStrToLower(kind.kind);
    const auto is_short = [&](const std::string& name) {
      return tidy.kind == name || tidy.kind == name + "s";
    };
    const bool spelled = tidy.kind == resource.plural || is_short(lower) ||
                         std::ranges::any_of(resource.short_names, is_short);
    if (!spelled && !IsTypoOf(tidy.kind, lower)) continue;
    // Unrelated operators share kinds such as Cluster.
    const bool related = tidy.group.find('.') == std::string::npos ||
                         kind.group.find('.') == std::string::npos || IsTypoOf(tidy.group, kind.group) ||
                         kind.group.ends_with("." + tidy.group) || tidy.group.ends_with("." + kind.group);
    const int rank = (spelled ? 0 : 2) + (kind.group == tidy.group ? 0 : 1);
    if (related && rank < best_rank) {
      best = &resource;
      best_rank = rank;
    }
  }
  return best;
}

void CheckKind(std::string field, const GroupKind& kind, const Catalog& catalog,
               std::vector<PolicyFault>& faults) {
  if (catalog.Find(kind) != nullptr) return;
  const GroupKind tidy = Tidied(kind);
  const Resource* closest = Closest(tidy, catalog);
  // Only a group with a dot can gain kinds, through a CRD.
  const bool may_come = kind.group.find('.') != std::string::npos &&
                        CanMatch(kind.group, kSubdomainRule, false) && !kind.kind.empty() &&
                        absl::ascii_isupper(kind.kind.front()) &&
                        std::ranges::all_of(kind.kind, absl::ascii_isalnum);
  const bool misspelled = closest != nullptr && closest->group == kind.group &&
                          (tidy.kind == closest->plural || tidy.kind == absl::AsciiStrToLower(closest->kind));
  PolicyFault fault{may_come && !misspelled ? FaultReason::kUnknownKind : FaultReason::kBadKind,
                    std::move(field), InBraces(kind)};
  if (closest != nullptr) {
    fault.hint = InBraces({closest->group, closest->kind});
  } else if (const auto words = WordsOf(kind.kind);
             words.size() == 1 && (tidy.kind == "*" || tidy.group.find('.') != std::string::npos)) {
    if (const GroupKind plain{tidy.group, words.front()}; plain != kind) fault.hint = InBraces(plain);
  }
  if (!fault.hint.empty() && WordsOf(kind.kind).size() > 1) fault.hint += ", with an entry for each kind";
  faults.push_back(std::move(fault));
}

void CheckExactName(std::string field, const std::string& name, const NameRule& rule,
                    std::vector<PolicyFault>& faults) {
  if (name.empty() || CanMatch(name, rule, /*wildcards=*/false)) return;
  faults.push_back(
      {FaultReason::kBadName, std::move(field), InQuotes(name), NameHint(name, rule, /*wildcards=*/false)});
}

void CheckTeardown(const TeardownSettings& teardown, const Catalog& catalog,
                   std::vector<PolicyFault>& faults) {
  for (std::size_t index = 0; index < teardown.extra_objects.size(); ++index) {
    const ObjectSelector& extra = teardown.extra_objects[index];
    const std::string field = fmt::format("spec.teardown.extraObjects[{}]", index);
    CheckKind(field, extra.kind, catalog, faults);
    CheckExactName(field + ".namespace", extra.ns, kNamespaceRule, faults);
    CheckExactName(field + ".name", extra.name, kObjectRule, faults);
  }
  for (std::size_t index = 0; index < teardown.extra_crds.size(); ++index) {
    const std::string& name = teardown.extra_crds[index];
    if (catalog.DefinedBy(name) != nullptr) continue;
    const bool well_formed = CanMatch(name, kSubdomainRule, false) && std::ranges::count(name, '.') >= 2;
    const Resource* closest = Closest(Tidied({"", name}), catalog);
    faults.push_back({well_formed ? FaultReason::kUnknownKind : FaultReason::kBadName,
                      fmt::format("spec.teardown.extraCRDs[{}]", index), InQuotes(name),
                      closest == nullptr || closest->group.empty()
                          ? ""
                          : InQuotes(closest->plural + "." + closest->group)});
  }
}

}  // namespace

std::vector<Selectable> Selectables(std::span<const std::shared_ptr<const Release>> releases) {
  std::vector<Selectable> installed;
  for (const auto& release : releases) {
    if (release->IsInstalled()) installed.push_back({release->key, ChartOf(*release)});
  }
  return installed;
}

PolicyReport CheckPolicy(const Policy& policy, std::span<const Selectable> releases, const Catalog& catalog) {
  PolicyReport report;
  std::set<std::string> namespaces;
  std::set<std::string> names;
  std::set<std::string> charts;
  for (const auto& [key, chart] : releases) {
    if (Selects(policy, key, chart)) report.releases.push_back(key);
    namespaces.insert(key.ns);
    names.insert(key.name);
    charts.insert(chart);
  }
  CheckSelector("namespaces", policy.namespaces, kNamespaceRule, namespaces, report.faults);
  CheckSelector("names", policy.names, kReleaseRule, names, report.faults);
  CheckSelector("charts", policy.charts, kChartRule, charts, report.faults);
  for (std::size_t index = 0; index < policy.settings.data_kinds.size(); ++index) {
    const GroupKind& kind = policy.settings.data_kinds[index];
    if (kind.kind == "*" || catalog.Find(kind) != nullptr) {
      report.data_kinds.push_back(kind);
    } else {
      CheckKind(fmt::format("spec.dataKinds[{}]", index), kind, catalog, report.faults);
    }
  }
  CheckTeardown(policy.settings.teardown, catalog, report.faults);
  std::ranges::stable_partition(report.faults, &PolicyFault::IsMistake);
  return report;
}

}  // namespace belay::core
