// Finds what `belay coverage` and `belay doctor` must not pass over: releases that belay cannot read, and
// claims that other tools deploy.
#include "agent/api/reads.h"
#include "agent/base/status.h"
#include "agent/core/coverage.h"
#include "agent/core/history.h"
#include "agent/helm/secret.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"

namespace belay::api {
namespace {

// The object of another tool that deploys a claim, and what belay lacks for it.
std::optional<std::pair<std::string, std::string>> ToolOf(const json& claim) {
  const auto label = [&](const char* key) { return kube::Label(claim, key); };
  const auto annotation = [&](const char* key) { return kube::Annotation(claim, key); };
  if (const std::string name = label("kustomize.toolkit.fluxcd.io/name"); !name.empty()) {
    return {{fmt::format("Flux Kustomization {}/{}", label("kustomize.toolkit.fluxcd.io/namespace"), name),
             "belay reads only Flux's HelmReleases"}};
  }
  if (const std::string name = annotation("projectsveltos.io/owner-name"); !name.empty()) {
    return {{fmt::format("Sveltos {} {}", annotation("projectsveltos.io/owner-kind"), name),
             "that takes an agent with --sveltos-cluster"}};
  }
  if (const std::string id = annotation("argocd.argoproj.io/tracking-id"); !id.empty())
    return {{"Argo CD Application " + id.substr(0, id.find(':')),
             "belay does not read that Argo CD, or that Application"}};
  if (annotation("objectset.rio.cattle.io/owner-gvk").ends_with("Kind=Addon"))
    return {{"k3s manifest " + annotation("objectset.rio.cattle.io/owner-name"),
             "belay reads only k3s's HelmCharts"}};
  return std::nullopt;
}

class UnguardedFinder {
 public:
  UnguardedFinder(Context& context, std::string ns) : context_(context), ns_(std::move(ns)) {}

  std::map<std::pair<std::string, std::string>, v1::Unguarded> Find() && {
    AddConfigMapReleases();
    for (const auto all = context_.inventory.AllKnown(); const auto& release : *all) {
      if (!release->tracking && release->HasRecords() && core::LastRevision(*release) == nullptr)
        AddRelease(release->key, "unreadable", "none of its records can be read");
    }
    std::set<ObjectRef> strays;
    core::CoverClaims(
        context_.inventory.All(), *context_.inventory.live_data(), true, [&](const core::ClaimCoverage& row) {
          if (row.cover == core::Cover::kNoRelease) strays.insert(row.object.ref);
          if (row.release && !context_.inventory.Known(*row.release)->IsKnown()) {
            AddRelease(*row.release, "no-records",
                       "claims have its marks, but no Secret holds its records, as with Helm's SQL driver");
          }
        });
    if (!strays.empty()) AddOtherTools(strays);
    return std::move(found_);
  }

 private:
  // The first reason stays.
  void Add(const std::string& ns, const std::string& name, const std::string& reason,
           const std::string& why) {
    const auto [entry, is_new] = found_.try_emplace({ns, name});
    if (!is_new) return;
    entry->second.set_namespace_(ns);
    entry->second.set_name(name);
    entry->second.set_reason(reason);
    entry->second.set_why(why);
  }

  void AddRelease(const ReleaseKey& key, const std::string& reason, const std::string& why) {
    Add(key.ns, "release " + key.name, reason,
        why +
            ". Only claims, volumes, namespaces and CRDs that bear its marks are guarded: not its other "
            "objects, its delete hooks or a StatefulSet's claims");
  }

  void Visit(const kube::Target& target, const std::string& selector,
             const std::function<void(const json&)>& visit) {
    const auto listed =
        kube::List(context_.client, target, {.label_selector = selector, .metadata_only = true},
                   [&](std::string_view text) { visit(ParseJson(text).value_or(json())); });
    if (!listed.ok())
      Add(ns_, target.plural, "unreadable", "belay cannot look among them: " + Message(listed.status()));
  }

  void AddConfigMapReleases() {
    Visit({"", "v1", "configmaps", ns_}, "owner=helm", [&](const json& record) {
      if (const auto id = helm::ParseRecordName(Text(record, "/metadata/name")))
        AddRelease({Text(record, "/metadata/namespace"), id->name}, "configmaps",
                   "Helm stores it in ConfigMaps, which belay does not read");
    });
  }

  void AddOtherTools(const std::set<ObjectRef>& strays) {
    Visit(runtime::VolumeClaims().In(ns_), "", [&](const json& claim) {
      const ObjectRef ref = ClaimRef(Text(claim, "/metadata/namespace"), Text(claim, "/metadata/name"));
      if (const auto tool = ToolOf(claim); tool && strays.contains(ref))
        Add(ref.ns, tool->first, "other-tool", fmt::format("it can delete {}: {}", ref, tool->second));
    });
  }

  Context& context_;
  const std::string ns_;
  std::map<std::pair<std::string, std::string>, v1::Unguarded> found_;
};

}  // namespace

absl::StatusOr<std::vector<v1::Unguarded>> FindUnguarded(Context& context, const Caller& caller,
                                                         const std::string& ns) {
  Visibility visibility(context, caller);
  BELAY_RETURN_IF_ERROR(visibility.Open(ns));
  std::vector<v1::Unguarded> shown;
  for (auto& [key, each] : UnguardedFinder(context, ns).Find()) {
    BELAY_ASSIGN_OR_RETURN(const bool allowed, visibility.Allows(key.first));
    if (allowed) shown.push_back(std::move(each));
  }
  return shown;
}

}  // namespace belay::api
