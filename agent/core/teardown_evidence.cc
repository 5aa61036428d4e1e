#include "agent/core/teardown_evidence.h"

#include "agent/core/teardown.h"
#include "agent/model/policy.h"

namespace belay::teardown {
namespace {

// Helm installs crds/, and waits for them, before it writes the first record.
constexpr std::chrono::minutes kCrdLead{2};

bool IsAccess(const ObjectRef& ref) {
  return ref.group == "rbac.authorization.k8s.io" || IsCore(ref, "ServiceAccount");
}

bool IsBuiltInFinalizer(std::string_view finalizer) {
  const std::string_view domain = finalizer.substr(0, finalizer.find('/'));
  return domain == "kubernetes.io" || domain.ends_with(".kubernetes.io") || domain == "foregroundDeletion" ||
         domain == "orphan" || domain == "customresourcecleanup.apiextensions.k8s.io";
}

bool IsSystemNamespace(const ObjectRef& ref) {
  static const std::set<std::string_view> kNames = {"default", "kube-system", "kube-public",
                                                    "kube-node-lease", kSystemNamespace};
  return IsNamespace(ref) && kNames.contains(ref.name);
}

bool Predates(const Part& part, const Found& found, const Composition& composition) {
  const Time created = found.object.created;
  if (part.source != Source::kCrdFolder) return created < composition.installed;
  const bool same_writer = std::ranges::any_of(found.writers, [&](const std::string& writer) {
    // Helm's command line writes objects under its program's name, such as helm3.
    return composition.writers.contains(writer) || writer.find("helm") != std::string::npos;
  });
  const Time installed = composition.first_installed;
  return same_writer ? created < installed - kCrdLead : created <= installed;
}

// Why nothing but a person's word can make the object the release's; empty when the evidence does.
std::string Doubt(const Part& part, const Found& found, const Composition& composition) {
  const LiveObject& object = found.object;
  if ((!part.uid.empty() && part.source != Source::kCrdFolder) || part.source == Source::kHome) return "";
  if (part.source == Source::kManifest) {
    const bool may_be_data = part.data || IsDataKind(part.ref) || IsStatefulSet(part.ref) ||
                             IsCore(part.ref, "Secret") || !IsBuiltInGroup(part.ref.group);
    if (object.mark)
      return part.former && may_be_data && Predates(part, found, composition) ? "an earlier install left it"
                                                                              : "";
    return part.former ? "an earlier revision listed it, but it lacks the release's marks"
                       : "the manifest lists it, but it lacks the release's marks";
  }
  if (part.source == Source::kHook && object.hook_events.empty()) {
    return "it has a hook's name, but Helm did not make it";
  }
  if (Predates(part, found, composition)) return "it existed before the release";
  if (const ReleaseKey* rival = FindOrNull(composition.rivals, part.ref))
    return fmt::format("no record says who brought it, and a subchart of release {} may have", *rival);
  if (composition.uninstalled && object.created > *composition.uninstalled) {
    return "it was made after the release was uninstalled";
  }
  return "";
}

std::string NeedsConfirmation(const Part& part) {
  if (part.source == Source::kHookConfigMap) {
    return "a hook's ConfigMap describes it, but belay did not see the hook create it";
  }
  if (part.source == Source::kClaimTemplate) return "a StatefulSet made it, and it holds data";
  if (part.source == Source::kOperatorClaim) return "an operator made it for the release, and it holds data";
  const bool by_hook = part.source == Source::kHook || part.source == Source::kMadeByHook;
  const bool precious = IsClaim(part.ref) || IsCore(part.ref, "Secret") ||
                        IsCore(part.ref, "PersistentVolume") || part.ref.group == "snapshot.storage.k8s.io";
  return by_hook && precious ? "a hook made it, and it may hold data" : "";
}

std::string Evidence(Source source) {
  static const std::map<Source, std::string> kTexts = {
      {Source::kManifest, "the manifest lists it"},
      {Source::kHook, "it is one of the release's hooks"},
      {Source::kCrdFolder, "the chart's crds/ folder installed it"},
      {Source::kMadeByHook, "a hook's Job created it"},
      {Source::kEarlierPlan, "an earlier teardown traced it to the release"},
      {Source::kEarlierDependant, "an earlier teardown traced it to the release"},
      {Source::kOlm, "OLM installed it for the release's Subscription"},
      {Source::kPolicy, "a ReleasePolicy lists it"},
      {Source::kHome, "it is the release's namespace"}};
  return kTexts.contains(source) ? kTexts.at(source) : "it was confirmed";
}

}  // namespace

bool HasCustomFinalizer(const LiveObject& object) {
  return !std::ranges::all_of(object.finalizers, IsBuiltInFinalizer);
}

bool IsBuiltInGroup(const std::string& group) {
  constexpr std::string_view kSuffix = ".k8s.io";
  static const std::set<std::string> kPrefixes = {"admissionregistration",
                                                  "apiextensions",
                                                  "apiregistration",
                                                  "certificates",
                                                  "coordination",
                                                  "discovery",
                                                  "flowcontrol.apiserver",
                                                  "networking",
                                                  "node",
                                                  "rbac.authorization",
                                                  "resource",
                                                  "scheduling",
                                                  "storage"};
  // A CRD's group must have a dot.
  return group.find('.') == std::string::npos ||
         (group.ends_with(kSuffix) && kPrefixes.contains(group.substr(0, group.size() - kSuffix.size())));
}

bool IsOlm(const ObjectRef& ref, std::string_view kind) {
  return ref.group == "operators.coreos.com" && ref.kind == kind;
}

bool IsWorkload(const ObjectRef& ref) {
  return (ref.group == "apps" && ref.kind != "ControllerRevision") || ref.group == "batch" || IsPod(ref) ||
         IsCore(ref, "ReplicationController") || IsOlm(ref, "ClusterServiceVersion");
}

bool IsExtension(const ObjectRef& ref) {
  return IsWebhookConfiguration(ref) || (ref.group == "apiregistration.k8s.io" && ref.kind == "APIService");
}

bool IsConfirmed(const ObjectRef& ref, const Options& options) {
  return std::ranges::any_of(options.confirmed, [&](const ObjectRef& named) {
    return named.kind == ref.kind && named.name == ref.name && (named.ns.empty() || named.ns == ref.ns) &&
           (named.group.empty() || named.group == ref.group);
  });
}

std::string OtherOwner(const Found& found, const ReleaseKey& release) {
  if (const auto& mark = found.object.mark) return *mark == release ? "" : "release " + ToString(*mark);
  return found.tracked_by.source;
}

std::optional<Judgement> Judge(const Part& part, const Found& found, const Composition& composition,
                               const Options& options) {
  const ObjectRef& ref = found.object.ref;
  if (!part.uid.empty() && part.uid != found.object.uid) return std::nullopt;
  if (part.source == Source::kEarlierDependant) {
    // One that is not on its way out still has its owner, or was released on purpose.
    if (!found.object.terminating) return std::nullopt;
    return Judgement{Fate::kCollected, Evidence(part.source)};
  }
  if (part.source == Source::kVolume || (part.source == Source::kHome && !options.namespaces))
    return std::nullopt;
  const bool vouched_for = part.source == Source::kManifest && !part.uid.empty();
  if (const std::string owner = OtherOwner(found, composition.mark()); !owner.empty() && !vouched_for) {
    return Judgement{Fate::kForeign, "it belongs to " + owner};
  }
  if (part.source == Source::kUntracked)
    return Judgement{Fate::kForeign, "its engine lists it, but it lacks the release's marks"};
  const std::string* sharer = FindOrNull(composition.shared, ref);
  // Marks outweigh another release's mere word, except where that release would lose its API.
  if (sharer != nullptr &&
      (part.source != Source::kManifest || !found.object.mark || IsCrd(ref) || !IsBuiltInGroup(ref.group))) {
    return Judgement{Fate::kForeign, *sharer + " uses it too"};
  }
  if (IsSystemNamespace(ref)) return Judgement{Fate::kForeign, "the cluster needs it"};

  const bool confirmed = IsConfirmed(ref, options);
  if (const std::string doubt = Doubt(part, found, composition); !doubt.empty() && !confirmed) {
    return Judgement{Fate::kForeign, doubt};
  }
  if (const std::string need = NeedsConfirmation(part); !need.empty() && !confirmed) {
    return Judgement{Fate::kUnconfirmed, need + "; it goes only when confirmed"};
  }
  if (IsCrd(ref) && !options.crds) return Judgement{Fate::kWithheld, "CRDs go only with --crds"};
  if (IsNamespace(ref) && !options.namespaces) {
    return Judgement{Fate::kWithheld, "namespaces go only with --namespaces"};
  }
  if (confirmed) return Judgement{Fate::kDeleted, "it was confirmed"};
  return Judgement{Fate::kDeleted, part.former ? "an earlier revision listed it" : Evidence(part.source)};
}

bool IsData(const Item& item, const Release& release) {
  return IsDataKind(item.ref()) || item.stage == Stage::kDependants ||
         release.FindData(item.ref()) != nullptr;
}

Stage StageOf(const Found& found, Source source, bool operated) {
  const LiveObject& object = found.object;
  const ObjectRef& ref = object.ref;
  if (source == Source::kEarlierDependant) return Stage::kOwnResources;
  if (IsCrd(ref)) return Stage::kCrds;
  if (IsNamespace(ref)) return Stage::kNamespaces;
  if (IsExtension(ref)) return found.unserved && found.fails_closed ? Stage::kDeadWebhooks : Stage::kWebhooks;
  if (IsOlm(ref, "Subscription")) return Stage::kSubscriptions;
  if (IsOlm(ref, "ClusterServiceVersion")) return Stage::kWorkloads;
  if (IsOlm(ref, "OperatorGroup")) return Stage::kRest;
  if (source == Source::kPolicy && !IsAccess(ref) && !IsWorkload(ref)) return Stage::kListed;
  if (operated) return Stage::kOwnResources;

  const bool controller_needs_it = IsWorkload(ref) || IsAccess(ref) || IsCore(ref, "Service");
  if (HasCustomFinalizer(object) && !controller_needs_it && !IsDataKind(ref)) return Stage::kOwnResources;
  if (IsWorkload(ref)) return Stage::kWorkloads;
  // A post-delete hook may rely on what an earlier hook set up.
  if (source == Source::kHook) return Stage::kHookLeftovers;
  return IsAccess(ref) ? Stage::kAccess : Stage::kRest;
}

}  // namespace belay::teardown
