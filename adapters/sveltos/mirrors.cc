#include "adapters/sveltos/mirrors.h"

namespace belay::adapters::sveltos {
namespace {

kube::Target Collection(const std::string& plural, const std::string& ns) {
  return {"config.projectsveltos.io", "v1beta1", plural, ns};
}

}  // namespace

absl::Status Views::status() const {
  absl::Status first = summaries.status();
  for (const absl::Status& other : {clusters.status(), cluster_profiles.status(), profiles.status()})
    first.Update(other);
  return first;
}

Mirrors::Mirrors(const kube::Client& client, ClusterId cluster)
    : id(std::move(cluster)),
      summaries(client, Collection("clustersummaries", id.ns), ToSummary,
                {.label_selector =
                     fmt::format("projectsveltos.io/cluster-name={},projectsveltos.io/cluster-type={}",
                                 id.name, id.capi ? "Capi" : "Sveltos")}),
      clusters(client, id.target(), ToCluster),
      cluster_profiles(client, Collection("clusterprofiles", ""), ToProfile),
      profiles(client, Collection("profiles", id.ns), ToProfile) {}

Views Mirrors::Cached() const {
  return {summaries.Cached(), clusters.Cached(), cluster_profiles.Cached(), profiles.Cached()};
}

// Profiles come last, so that they are never older than the summaries that Sveltos made from them.
Views Mirrors::Fresh() const {
  const View<Summary> first = summaries.Fresh();
  if (const absl::Status& fault = first.status(); !fault.ok()) return {fault, fault, fault, fault};
  return {first, clusters.Fresh(), cluster_profiles.Fresh(), profiles.Fresh()};
}

Desired Mirrors::Answer(const Release& release, const Views& views) const {
  if (const absl::Status status = views.status(); !status.ok()) {
    const bool bound = release.tracking || (release.binding && release.binding->engine == kEngine);
    const bool managed =
        views.summaries.ok() && std::ranges::any_of(**views.summaries, [&](const auto& named) {
          return named.second.managing.contains(release.key);
        });
    return bound || managed ? Desired{.engine = kEngine, .why = Message(status)} : Desired{};
  }
  const Items<Cluster>& found = **views.clusters;
  return Describe(release, {id, found.empty() ? nullptr : &found.begin()->second, **views.summaries,
                            **views.cluster_profiles, **views.profiles});
}

}  // namespace belay::adapters::sveltos
