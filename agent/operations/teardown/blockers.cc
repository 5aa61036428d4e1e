// The part of `belay doctor` that explains what is stuck.

#include "agent/base/status.h"
#include "agent/core/history.h"
#include "agent/core/teardown.h"
#include "agent/operations/teardown/draft.h"
#include "agent/operations/teardown/reader.h"
#include "agent/operations/teardown/run.h"
#include "agent/operations/teardown/teardown.h"

namespace belay::operations {
namespace {

using teardown::Controller;
using teardown::Found;

constexpr auto kWarning = v1::Finding::SEVERITY_WARNING;
constexpr auto kProblem = v1::Finding::SEVERITY_PROBLEM;
constexpr std::size_t kMaxHeldObjects = 50;

// Of a Namespace's conditions. Contents and finalizers remain for a while in any deletion.
std::pair<v1::Finding::Severity, std::string_view> AdviceOn(const std::string& type) {
  if (type == "NamespaceDeletionDiscoveryFailure" || type == "NamespaceDeletionGroupVersionParsingFailure")
    return {kProblem,
            "Bring back the backend of that group's APIService. To find it, run: kubectl get apiservices"};
  if (type == "NamespaceDeletionContentFailure")
    return {kProblem, "Mend or bring back what fails there, and Kubernetes tries again"};
  if (type == "NamespaceFinalizersRemaining")
    return {kWarning, "Their controllers must run to clear them. To remove one by hand skips its clean-up"};
  return {kWarning, "It goes once they have gone"};
}

class Examiner {
 public:
  Examiner(Context& context, const Caller& caller)
      : context_(context),
        caller_(caller),
        reader_(caller.client.WithTimeout(std::chrono::seconds(10)), context.discovery.Get(),
                &context.inventory) {}

  absl::StatusOr<std::vector<v1::Finding>> Examine(const std::string& ns, const std::string& name) && {
    if (!context_.in_agent()) BELAY_RETURN_IF_ERROR(context_.inventory.RefreshNamespace(ns));
    for (const auto all = context_.inventory.AllKnown(); const auto& release : *all) {
      if ((!ns.empty() && release->key.ns != ns) || (!name.empty() && release->key.name != name)) continue;
      if (IsUninstall(release->Status()) || !name.empty()) BELAY_RETURN_IF_ERROR(ExamineRelease(*release));
    }
    BELAY_RETURN_IF_ERROR(ExamineNamespaces(ns));
    BELAY_RETURN_IF_ERROR(ExamineExtensions());
    if (held_.size() > kMaxHeldObjects) {
      Add(kProblem, fmt::format("finalizers hold {} more objects", held_.size() - kMaxHeldObjects));
    }
    return std::move(findings_);
  }

 private:
  void Add(v1::Finding::Severity severity, const std::string& message) {
    findings_.push_back(FindingOf("blocker", severity, message));
  }

  void AddHeld(const Found& found, const teardown::ControllerState& controllers) {
    const LiveObject& object = found.object;
    if (!object.terminating || object.finalizers.empty() || !held_.insert(object.uid).second ||
        held_.size() > kMaxHeldObjects) {
      return;
    }
    const std::string held = fmt::format("{} is held by {}", object.ref, NameFinalizers(found));
    if (!teardown::HasCustomFinalizer(object)) {
      Add(kWarning, held + ", which Kubernetes clears once nothing uses it");
    } else if (controllers.state == Controller::kRunning) {
      Add(kWarning, fmt::format("{}. {} should clear that, and is running", held, controllers.text));
    } else if (controllers.state == Controller::kDown) {
      Add(kProblem, fmt::format("{}. No controller clears that: {}", held, controllers.text));
    } else {
      Add(kProblem, held + ". No release that belay knows provides its controller");
    }
  }

  absl::Status ExamineRelease(const Release& release) {
    BELAY_ASSIGN_OR_RETURN(const Tenancy tenancy, TenancyOf(context_, caller_, release));
    if (core::LastRevision(release) == nullptr || !tenancy.Shows(release)) return absl::OkStatus();
    BELAY_ASSIGN_OR_RETURN(teardown::Composition composition, teardown::Compose(context_, caller_, release));
    teardown::Draft draft{context_, caller_, std::move(composition)};
    BELAY_RETURN_IF_ERROR(draft.Prepare());
    const auto controllers = ReadControllers(reader_, draft.plan.controllers, nodes());
    const auto add = [&](const teardown::Item& item) {
      AddHeld(item.found, item.operated ? controllers : ControllersOf(item.ref()));
    };
    std::ranges::for_each(draft.plan.deletes(), add);
    std::ranges::for_each(draft.plan.awaited(), add);
    return absl::OkStatus();
  }

  // Those of the release that installed the object's CRD, even if that release has gone.
  const teardown::ControllerState& ControllersOf(const ObjectRef& ref) {
    const auto [known, is_new] = controllers_.try_emplace(ref.group_kind());
    const Resource* resource = reader_.catalog().Find(ref.group_kind());
    if (!is_new || resource == nullptr) return known->second;
    const ObjectRef crd = teardown::CrdNamed(resource->plural + "." + ref.group);
    std::set<ObjectRef> workloads;
    for (const auto all = context_.inventory.AllKnown(); const auto& release : *all) {
      const Revision* last = core::LastRevision(*release);
      if (last == nullptr || release->FindData(crd) == nullptr) continue;
      for (const ManifestObject& object : last->record.contents.objects) {
        if (object.ref.group == "apps") workloads.insert(object.ref);
      }
    }
    return known->second = ReadControllers(reader_, workloads, nodes());
  }

  // The namespace controller's own account, which needs no right to list the contents.
  void AddConditions(const ObjectRef& ns) {
    const json whole = reader_.Get(ns).value_or(json());
    for (const json& condition : At(whole, "/status/conditions")) {
      if (Text(condition, "/status") != "True") continue;
      const auto [severity, advice] = AdviceOn(Text(condition, "/type"));
      Add(severity,
          fmt::format("namespace {} is Terminating: {}. {}", ns.name, Text(condition, "/message"), advice));
    }
    for (const std::string& finalizer : Texts(whole, "/spec/finalizers")) {
      if (finalizer == "kubernetes") continue;
      Add(kWarning, fmt::format("namespace {} is Terminating: it has {} in spec.finalizers, whose controller "
                                "must run to clear it",
                                ns.name, finalizer));
    }
  }

  void ExamineConversion(const GroupKind& kind) {
    const ObjectRef crd = teardown::CrdNamed(reader_.catalog().Find(kind)->plural + "." + kind.group);
    const std::optional<Found> found = reader_.Find(crd).value_or(std::nullopt);
    if (!found || found->services.empty() || !converted_.insert(kind).second) return;
    const ObjectRef& service = *found->services.begin();
    if (reader_.IsServed(service)) return;
    std::string advice = "Bring that back to keep its instances";
    for (const auto all = context_.inventory.AllKnown(); const auto& release : *all) {
      const DataObject* data = release->FindData(crd);
      if (data == nullptr || !data->MayExist() || release->HasRecords() || core::WasLetGo(*release) ||
          !RequireReadable(context_, caller_, release->key).ok())
        continue;
      advice +=
          fmt::format(". To see what would go with the CRD, run: belay delete {} -n {} --crds --dry-run",
                      release->key.name, release->key.ns);
      break;
    }
    Add(kProblem, fmt::format("the conversion webhook of {} has no backend: {} {}. {}", crd, service,
                              reader_.IsAbsent(service) ? "is gone" : "has no ready endpoint", advice));
  }

  absl::Status ExamineNamespaces(const std::string& only) {
    std::vector<Found> namespaces;
    if (only.empty()) {
      BELAY_ASSIGN_OR_RETURN(namespaces, reader_.List(teardown::kNamespaceKind));
    } else if (const auto one = reader_.Find({"", "Namespace", "", only}); one.ok() && *one) {
      namespaces.push_back(**one);
    }
    std::erase_if(namespaces, [](const Found& found) { return !found.object.terminating; });
    stuck_ = !namespaces.empty() || !held_.empty();
    const std::vector<GroupKind> kinds = reader_.StoredKinds(true);
    for (const Found& found : namespaces) {
      const std::string& ns = found.object.ref.name;
      AddHeld(found, {});
      AddConditions(found.object.ref);
      const auto contents = InParallel(kinds, [&](const GroupKind& kind) { return reader_.List(kind, ns); });
      for (std::size_t index = 0; index < kinds.size(); ++index) {
        if (absl::IsUnavailable(contents[index].status())) {
          Add(kProblem, fmt::format("namespace {} cannot be emptied of {}: {}", ns, kinds[index].kind,
                                    Message(contents[index].status())));
          ExamineConversion(kinds[index]);
        }
        for (const Found& object : contents[index].value_or(std::vector<Found>())) {
          if (object.object.terminating) AddHeld(object, ControllersOf(object.object.ref));
        }
      }
    }
    return absl::OkStatus();
  }

  // One whose Pods are merely restarting is a problem only while something waits for it.
  absl::Status ExamineExtensions() {
    BELAY_ASSIGN_OR_RETURN(const std::vector<Found> extensions, reader_.ListExtensions());
    for (const Found& found : extensions) {
      const ObjectRef& ref = found.object.ref;
      for (const ObjectRef& service : found.services) {
        if (!found.fails_closed || reader_.IsServed(service)) continue;
        Add(stuck_ ? kProblem : kWarning,
            fmt::format("{} has no backend: {} {}. {}", ref, service,
                        reader_.IsAbsent(service) ? "is gone" : "has no ready endpoint",
                        IsWebhookConfiguration(ref)
                            ? "It fails every request that it matches, finalizer edits included"
                            : "No namespace can finish terminating while it stays"));
      }
    }
    return absl::OkStatus();
  }

  const teardown::Nodes& nodes() {
    if (!nodes_) nodes_ = ReadNodes(reader_);
    return *nodes_;
  }

  Context& context_;
  const Caller& caller_;
  const teardown::Reader reader_;
  std::optional<teardown::Nodes> nodes_;
  std::map<GroupKind, teardown::ControllerState> controllers_;
  std::set<std::string> held_;
  std::set<GroupKind> converted_;
  bool stuck_ = false;
  std::vector<v1::Finding> findings_;
};

}  // namespace

v1::Finding FindingOf(const std::string& check, v1::Finding::Severity severity, const std::string& message) {
  v1::Finding finding;
  finding.set_check(check);
  finding.set_severity(severity);
  finding.set_message(message);
  return finding;
}

absl::StatusOr<std::vector<v1::Finding>> FindBlockers(Context& context, const Caller& caller,
                                                      const std::string& ns,
                                                      const std::string& release_name) {
  BELAY_RETURN_IF_ERROR(context.discovery.Refresh());
  return Examiner(context, caller).Examine(ns, release_name);
}

}  // namespace belay::operations
