#include "tests/simulation/agent/admission_policy.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

namespace belay::simulation {
namespace {

// The time in the `a` entry of a release whose data is not guarded. No earlier one reaches what is marked
// keep.
constexpr Time kUnguarded{Seconds{99'999'999'999}};

// One entry of the parameter, with the headings that it stands under.
struct Word {
  std::string_view place;
  std::string_view ns;
  std::string_view name;
  char letter = 0;
  std::string_view subject;

  bool Of(const ReleaseKey& key) const { return ns == key.ns && name == key.name; }
};

std::string_view Take(std::string_view& text, char end) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

// Whether `accept` takes any entry of this place that has this letter.
template <typename Accept>
bool AnyWord(const std::map<std::string, std::string>& annotations, std::string_view place, char letter,
             const Accept& accept) {
  const auto found =
      annotations.find("belay.dev/entries." + (place.empty() ? "cluster" : std::string{place.back()}));
  if (found == annotations.end()) return false;
  for (std::string_view text = found->second; !text.empty();) {
    std::string_view line = Take(text, '\n');
    if (Take(line, ':') != place) continue;
    while (!line.empty()) {
      std::string_view part = Take(line, '|');
      Word word{.place = place, .ns = place, .name = Take(part, ':')};
      if (word.name.find('/') != std::string_view::npos) word.ns = Take(word.name, '/');
      while (!part.empty()) {
        const std::string_view entry = Take(part, ' ');
        if (!entry.starts_with(letter)) continue;
        word.subject = entry.substr(1);
        if (accept(word)) return true;
      }
    }
  }
  return false;
}

std::optional<ReleaseKey> ReleaseOfRecord(const LiveObject& object) {
  constexpr std::string_view kPrefix = "sh.helm.release.v1.";
  const ObjectRef& ref = object.ref;
  if (ref.kind != "Secret" || !ref.name.starts_with(kPrefix) || object.status_label.empty())
    return std::nullopt;
  return ReleaseKey{ref.ns, ref.name.substr(kPrefix.size(), ref.name.rfind(".v") - kPrefix.size())};
}

bool IsKubernetesController(const std::string& user) {
  return user == "system:kube-controller-manager" ||
         user == "system:serviceaccount:kube-system:namespace-controller" ||
         user == "system:serviceaccount:kube-system:generic-garbage-collector" ||
         user == "system:serviceaccount:kube-system:persistent-volume-binder";
}

bool IsDeleteEvent(const std::string& event) {
  return event == "pre-delete" || event == "post-delete" || event == "PreDelete" || event == "PostDelete";
}

}  // namespace

bool PolicyRefuses(const std::map<std::string, std::string>& annotations, const PolicyRequest& request) {
  using Verb = PolicyRequest::Verb;
  using Propagation = PolicyRequest::Propagation;
  const LiveObject& object = request.object;
  const ObjectRef& ref = object.ref;
  const std::string& place = IsNamespace(ref) ? ref.name : ref.ns;
  const std::string full_name = ref.kind + "/" + ref.name;
  const auto has = [&](std::string_view where, char letter, std::string_view subject,
                       const std::optional<ReleaseKey>& of = std::nullopt) {
    return AnyWord(annotations, where, letter,
                   [&](const Word& word) { return word.subject == subject && (!of || word.Of(*of)); });
  };

  if (request.verb == Verb::kCreate) {
    if (object.hook_events.empty()) return false;
    return has(place, 'h', full_name) ||
           (!object.generate_name.empty() && std::ranges::all_of(object.hook_events, IsDeleteEvent) &&
            has(place, 'h', ref.kind + "/" + object.generate_name + "*")) ||
           (object.owners.empty() && std::ranges::all_of(object.hook_events, IsDeleteEvent) &&
            (has("", 't', request.tracking_id) || has("", 'l', request.instance_label)));
  }
  if (IsKubernetesController(request.user) || object.terminating || request.namespace_terminating ||
      has(place, 'p', object.uid)) {
    return false;
  }
  const std::optional<ReleaseKey> record = ReleaseOfRecord(object);
  if (request.verb == Verb::kUpdate) {
    return record && (request.new_status == "uninstalling" || request.new_status == "uninstalled") &&
           request.changes_data && !object.allow_delete && has(place, 'r', "", record);
  }

  const bool by_uid = request.by_uid && !IsNamespace(ref) && !IsCrd(ref);
  const bool as_helm = request.propagation == Propagation::kUnset;
  if (const std::optional<ReleaseKey>& owner = record ? record : object.mark;
      owner && !by_uid && (!record || as_helm)) {
    std::string user = request.user;
    std::ranges::replace_if(user, [](char c) { return c == ' ' || c == '|' || c == '\n'; }, '?');
    if (has(owner->ns, 'u', user, owner)) return true;
  }
  if (object.allow_delete || (by_uid && !object.owners.empty())) return false;
  if (record && as_helm && object.status_label == "deployed" && has(place, 'r', "", record)) return true;

  if (object.mark && object.mark->ns != "belay-system" && IsDataKind(ref) &&
      (!IsClaim(ref) || object.owners.empty())) {
    const bool allowed = AnyWord(annotations, object.mark->ns, 'a', [&](const Word& word) {
      Seconds::rep until = 0;
      std::from_chars(word.subject.data(), word.subject.data() + word.subject.size(), until);
      return word.Of(*object.mark) && (object.keep ? kUnguarded : object.created) <= Time(Seconds(until));
    });
    if (!allowed) return true;
  }
  if (IsStatefulSet(ref) && request.propagation == Propagation::kOrphan) return false;
  return has(place, 'd', full_name, object.mark) || has(place, 'd', object.uid.substr(0, 8), object.mark) ||
         (IsNamespace(ref) && has(place, 'n', "")) ||
         (object.claim && has(object.claim->ref.ns, 'd', object.claim->uid.substr(0, 8)));
}

}  // namespace belay::simulation
