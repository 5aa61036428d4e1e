#include "agent/core/policy_parameter.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <numeric>

#include "agent/model/policy.h"

namespace belay::core {
namespace {

constexpr std::string_view kRuleLetters = "asurnptlhdd";
constexpr std::size_t kMaxEntrySubject = 1024;
// A spare entry gives way to other namespaces' needs long before its own namespace's share is used up.
constexpr std::size_t kSpareWeight = 16;
constexpr std::size_t kLongAnnotation = 8 << 10;

bool IsSeparator(char c) { return c == ' ' || c == '\n' || c == '|'; }

// A forged record can name anything, and must neither break a line nor make the API server refuse the write.
bool IsWritable(const PolicyEntry& entry) {
  const auto in_label = [](char c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-'; };
  const auto in_name = [](char c) { return c > ' ' && c <= '~' && c != '|'; };
  return std::ranges::all_of(entry.place, in_label) && !entry.place.ends_with('-') &&
         entry.subject.size() <= kMaxEntrySubject &&
         (entry.rule == PolicyRule::kRefused || std::ranges::all_of(entry.subject, in_name));
}

std::string ShardOf(std::string_view place) { return place.empty() ? "cluster" : std::string{place.back()}; }

std::string Heading(const ReleaseKey& key, std::string_view place) {
  return "|" + (key.ns == place ? "" : key.ns + "/") + key.name + ":";
}

std::string_view Between(std::string_view text, const std::string& start, char end) {
  const std::size_t at = text.find(start);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + start.size());
  return text.substr(0, text.find(end));
}

std::string_view LineOf(const PolicyParameter& parameter, const std::string& place) {
  const auto found = parameter.find(kEntriesAnnotation + ShardOf(place));
  return found == parameter.end() ? "" : Between(found->second, "\n" + place + ":", '\n');
}

bool Lists(std::string_view text, PolicyRule rule, const std::string& subject = "") {
  return !text.empty() &&
         text.find(std::string{' ', kRuleLetters[static_cast<int>(rule)]} + subject + ' ') != text.npos;
}

struct Candidate {
  const ReleaseKey* key;
  const PolicyEntry* entry;
  std::size_t bytes;
  std::size_t share = 0;  // What its release, and later its namespace, has taken with it.
  bool fits = true;

  std::size_t weight() const { return entry->rule == PolicyRule::kSpareData ? bytes * kSpareWeight : bytes; }
};

// Takes entries one by one, each time from whoever has had least.
void Fit(std::vector<Candidate>& candidates, std::size_t bytes) {
  std::vector<Candidate*> order(candidates.size());
  std::iota(order.begin(), order.end(), candidates.data());
  std::size_t total = 0;
  for (auto first = order.begin(); first != order.end();) {
    const auto last =
        std::find_if(first, order.end(), [&](const Candidate* c) { return c->key->ns != (*first)->key->ns; });
    std::ranges::stable_sort(first, last, {}, &Candidate::share);
    std::set<std::string_view> places;
    for (std::size_t share = 0; first != last; ++first) {
      Candidate& candidate = **first;
      if (places.insert(candidate.entry->place).second) candidate.bytes += candidate.entry->place.size() + 2;
      candidate.share = share += candidate.weight();
      total += candidate.bytes;
    }
  }
  if (total <= bytes) return;
  std::ranges::stable_sort(order, {}, &Candidate::share);
  total = 0;
  for (Candidate* candidate : order) candidate->fits = (total += candidate->bytes) <= bytes;
}

// These stand in the release's own namespace, where the policy looks for records and for marks alike.
bool IsForWholeRelease(const PolicyEntry& entry) {
  return entry.rule == PolicyRule::kAllow || entry.rule == PolicyRule::kRefused;
}

// The policy finds an object's entries by its marks, and a record's by its own name.
PolicyEntries ByMarks(const PolicyEntries& entries) {
  PolicyEntries moved;
  for (const auto& [key, own] : entries) {
    const PolicyEntry* stored = FindStoredIn(own);
    const ReleaseKey mark = stored == nullptr ? key : ReleaseKey{stored->place, key.name};
    for (const PolicyEntry& entry : own) {
      moved[IsForWholeRelease(entry) || entry.rule == PolicyRule::kRecords ? key : mark].push_back(entry);
      if (stored != nullptr && IsForWholeRelease(entry))
        moved[mark].push_back({entry.rule, mark.ns, entry.subject});
    }
  }
  return moved;
}

// The inverse.
PolicyEntries ByRecords(const PolicyEntries& entries) {
  PolicyEntries moved;
  for (const auto& [mark, own] : entries) {
    const PolicyEntry* stored = FindStoredIn(own);
    for (const PolicyEntry& entry : own) {
      if (stored == nullptr || !IsForWholeRelease(entry))
        moved[stored == nullptr ? mark : ReleaseKey{stored->subject, mark.name}].push_back(entry);
    }
  }
  for (auto& [key, own] : moved) std::ranges::sort(own);
  return moved;
}

}  // namespace

const PolicyEntry* FindStoredIn(const std::vector<PolicyEntry>& entries) {
  return FindBy(entries, &PolicyEntry::rule, PolicyRule::kStoredIn);
}

const std::string& PlaceOf(const ObjectRef& ref) { return IsNamespace(ref) ? ref.name : ref.ns; }

PolicyEntry EntryFor(PolicyRule rule, const ObjectRef& ref) {
  return {rule, PlaceOf(ref), ref.kind + "/" + ref.name};
}

PolicyEntry RefusedEntry(const ReleaseKey& key, std::string user) {
  std::ranges::replace_if(user, IsSeparator, '?');
  return {PolicyRule::kRefused, key.ns, std::move(user)};
}

PolicyEntry AllowEntry(const ReleaseKey& key, Time until) {
  return {PolicyRule::kAllow, key.ns, std::to_string(until.time_since_epoch().count())};
}

PolicyParameter Encode(const PolicyEntries& entries, std::size_t bytes, std::map<ReleaseKey, int>& left_out) {
  const bool apart = std::ranges::any_of(std::views::values(entries), FindStoredIn);
  const PolicyEntries moved = apart ? ByMarks(entries) : PolicyEntries();
  std::vector<Candidate> candidates;
  for (const auto& [key, own] : apart ? moved : entries) {
    std::set<std::string_view> places;
    std::size_t share = 0;
    for (const PolicyEntry& entry : own) {
      if (!IsWritable(entry)) continue;
      Candidate candidate{&key, &entry, entry.subject.size() + 2};
      if (places.insert(entry.place).second) candidate.bytes += Heading(key, entry.place).size() + 1;
      candidate.share = share += candidate.weight();
      candidates.push_back(candidate);
    }
  }
  Fit(candidates, bytes);

  left_out.clear();
  std::map<std::string_view, std::pair<std::string, const ReleaseKey*>> lines;  // With their last release.
  for (const Candidate& candidate : candidates) {
    const PolicyEntry& entry = *candidate.entry;
    if (!candidate.fits) {
      if (entry.rule != PolicyRule::kSpareData) ++left_out[*candidate.key];
      continue;
    }
    auto& [line, last] = lines[entry.place];
    if (std::exchange(last, candidate.key) != candidate.key) line += Heading(*last, entry.place) + ' ';
    line.append(1, kRuleLetters[static_cast<int>(entry.rule)]).append(entry.subject).append(1, ' ');
  }
  PolicyParameter parameter;
  std::map<std::string, std::string> indexes;
  std::size_t total = 0;
  for (const auto& [place, line] : lines) {
    const std::string start = fmt::format("\n{}:", place);
    parameter[kEntriesAnnotation + ShardOf(place)] += start + line.first;
    indexes[ShardOf(place)] += start;
    total += start.size() + line.first.size();
  }
  for (auto& [shard, index] : indexes) {
    if (parameter[kEntriesAnnotation + shard].size() <= kLongAnnotation) continue;
    total += index.size();
    if (total <= kMaxParameterBytes) parameter[kPlacesAnnotation + shard] = std::move(index);
  }
  return parameter;
}

PolicyEntries Decode(const PolicyParameter& parameter) {
  using Texts = std::vector<std::string>;
  PolicyEntries entries;
  for (const auto& [annotation, text] : parameter) {
    if (!annotation.starts_with(kEntriesAnnotation)) continue;
    for (const std::string& line : Texts(absl::StrSplit(text, '\n'))) {
      const std::string place = line.substr(0, line.find(':'));
      for (const std::string& part : Texts(absl::StrSplit(line, '|'))) {
        const Texts words = absl::StrSplit(part, ' ', absl::SkipEmpty());
        if (words.size() < 2) continue;
        const Texts name = absl::StrSplit(words[0].substr(0, words[0].size() - 1), '/');
        std::vector<PolicyEntry>& own = entries[{name.size() > 1 ? name.front() : place, name.back()}];
        for (auto word = words.begin() + 1; word != words.end(); ++word) {
          if (const std::size_t rule = kRuleLetters.find(word->front()); rule != std::string_view::npos)
            own.push_back({static_cast<PolicyRule>(rule), place, word->substr(1)});
        }
      }
    }
  }
  return ByRecords(entries);
}

bool PolicyMayRefuse(const PolicyParameter& parameter, const LiveObject& object, const std::string& user) {
  using enum PolicyRule;
  constexpr std::string_view kRecordPrefix = "sh.helm.release.v1.";
  const ObjectRef& ref = object.ref;
  const std::string_view line = LineOf(parameter, PlaceOf(ref));
  if (object.terminating || Lists(line, kPass, object.uid)) return false;

  const bool record = IsCore(ref, "Secret") && ref.name.starts_with(kRecordPrefix);
  const std::string refused = RefusedEntry({}, user).subject;
  if (record) {
    const std::string rest = ref.name.substr(kRecordPrefix.size());
    const std::string_view own = Between(line, "|" + rest.substr(0, rest.rfind(".v")) + ":", '|');
    const bool deployed = object.status_label.empty() || object.status_label == "deployed";
    if (Lists(own, kRefused, refused) || (deployed && !object.allow_delete && Lists(own, kRecords)))
      return true;
  }
  const std::optional<ReleaseKey>& mark = object.mark;
  const std::string_view home =
      mark ? Between(LineOf(parameter, mark->ns), Heading(*mark, mark->ns), '|') : "";
  if (Lists(home, kRefused, refused)) return true;
  if (object.allow_delete) return false;

  const std::string_view named = mark ? Between(line, Heading(*mark, PlaceOf(ref)), '|') : line;
  if (Lists(named, kData, EntryFor(kData, ref).subject) ||
      Lists(named, kData, object.uid.substr(0, kUidPrefix)) ||
      (IsNamespace(ref) && Lists(line, kNamespace))) {
    return true;
  }
  if (object.claim &&
      Lists(LineOf(parameter, object.claim->ref.ns), kData, object.claim->uid.substr(0, kUidPrefix)))
    return true;
  if (!mark || mark->ns == kSystemNamespace || !IsDataKind(ref) || (IsClaim(ref) && !object.owners.empty()))
    return false;
  // People can edit the parameter, and a time that cannot be read allows nothing.
  Seconds::rep until = 0;
  return !absl::SimpleAtoi(std::string(Between(home, " a", ' ')), &until) ||
         object.created > Time(Seconds(until)) || (object.keep && Time(Seconds(until)) != kForever);
}

}  // namespace belay::core
