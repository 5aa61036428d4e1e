#include "adapters/argocd/marks.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "agent/base/crypto.h"
#include "agent/kube/object.h"

namespace belay::adapters::argocd {
namespace {

using kube::Annotation;

constexpr std::size_t kMaxReleaseName = 63;
constexpr std::size_t kHashDigits = 8;

bool IsDeleteEvent(const std::string& event) {
  return event == "PreDelete" || event == "PostDelete" || event == "pre-delete" || event == "post-delete";
}

// Argo CD runs Helm's install hooks on every sync, and would take the data of one along each time.
bool IsRecycling(const std::string& event) {
  return event == "PreSync" || event == "Sync" || event == "PostSync" || event == "SyncFail" ||
         event.ends_with("-upgrade");
}

std::vector<std::string> HookEvents(const json& object) {
  std::vector<std::string> events = Words(Annotation(object, kHook));
  Append(events, Words(Annotation(object, "helm.sh/hook")));
  std::erase_if(events, [](const std::string& event) { return event == "Skip" || event == "crd-install"; });
  return events;
}

// An id is "APP:GROUP/KIND:NAMESPACE/NAME", and gives a cluster-scoped object the destination's namespace.
bool IsIdOf(std::string_view rest, const json& object, const GroupKind& kind) {
  const std::string type = fmt::format(":{}/{}:", kind.group, kind.kind);
  if (!rest.starts_with(type)) return false;
  rest.remove_prefix(type.size());
  const std::string ns = Text(object, "/metadata/namespace");
  const std::size_t slash = rest.find('/');
  return slash != std::string_view::npos && rest.substr(slash + 1) == Text(object, "/metadata/name") &&
         (ns.empty() || rest.substr(0, slash) == ns);
}

}  // namespace

ReleaseKey KeyOf(const std::string& ns, const std::string& name) {
  if (name.size() <= kMaxReleaseName) return {ns, name};
  std::string start = name.substr(0, kMaxReleaseName - kHashDigits - 1);
  std::ranges::replace(start, '.', '-');
  return {ns, start + "-" + Sha256Hex(name).substr(0, kHashDigits)};
}

bool IsShortened(const ReleaseKey& key) { return key.name.size() == kMaxReleaseName; }

std::string InstanceName(const std::string& ns, const std::string& name, const std::string& home) {
  return ns == home ? name : ns + "_" + name;
}

ReleaseKey KeyOfInstance(std::string_view instance, const std::string& home) {
  const std::string text(instance.substr(0, instance.find(':')));
  const std::size_t at = text.find('_');
  return at == std::string::npos ? KeyOf(home, text) : KeyOf(text.substr(0, at), text.substr(at + 1));
}

std::vector<std::string> Words(std::string_view text) {
  std::vector<std::string> words = absl::StrSplit(std::string(text), ',', absl::SkipWhitespace());
  for (std::string& word : words) absl::StripAsciiWhitespace(&word);
  return words;
}

std::optional<std::string> OptionValue(const std::vector<std::string>& options, std::string_view name) {
  const std::string prefix = fmt::format("{}=", name);
  for (const std::string& option : options) {
    if (option.starts_with(prefix)) return option.substr(prefix.size());
  }
  return std::nullopt;
}

bool IsHook(const json& object) { return !HookEvents(object).empty(); }

Marks ReadMarks(const Tracking& tracking, const json& object, const GroupKind& kind) {
  Marks marks;
  if (tracking.label.empty()) {
    const std::string id = Annotation(object, kTrackingId);
    marks.tracked = id.starts_with(tracking.id + ":") &&
                    (tracking.installation.empty() ||
                     Annotation(object, "argocd.argoproj.io/installation-id") == tracking.installation);
    marks.own = marks.tracked && IsIdOf(std::string_view(id).substr(tracking.id.size()), object, kind);
  } else {
    marks.own = marks.tracked = kube::Label(object, tracking.label) == tracking.id;
  }

  const std::vector<std::string> events = HookEvents(object);
  marks.recycled = std::ranges::any_of(events, IsRecycling);
  marks.delete_hook = std::ranges::any_of(events, IsDeleteEvent);
  marks.delete_only = marks.delete_hook && std::ranges::all_of(events, IsDeleteEvent);

  const std::vector<std::string> options = Words(Annotation(object, kSyncOptions));
  const std::optional<std::string> on_delete = OptionValue(options, "Delete");
  const std::optional<std::string> on_prune = OptionValue(options, "Prune");
  marks.kept = (on_delete ? *on_delete == "false" : tracking.keeps_all) ||
               Contains(Words(Annotation(object, "helm.sh/resource-policy")), "keep");
  marks.never_pruned = on_prune == "false";
  marks.needs_person = on_delete == "confirm" || on_prune == "confirm" || tracking.needs_person;
  return marks;
}

}  // namespace belay::adapters::argocd
