#include "adapters/sveltos/adapter.h"

#include "adapters/mirror.h"

namespace belay::adapters::sveltos {
namespace {

kube::Target Collection(const std::string& plural, const std::string& ns) {
  return {"config.projectsveltos.io", "v1beta1", plural, ns};
}

struct Views {
  View<Summary> summaries;
  View<Cluster> clusters;
  View<Profile> cluster_profiles;
  View<Profile> profiles;

  absl::Status status() const {
    absl::Status first = summaries.status();
    for (const absl::Status& other : {clusters.status(), cluster_profiles.status(), profiles.status()})
      first.Update(other);
    return first;
  }
};

class Sveltos final : public runtime::Adapter {
 public:
  Sveltos(const kube::Client& client, ClusterId id)
      : id_(std::move(id)),
        server_(client.server()),
        summaries_(client, Collection("clustersummaries", id_.ns), ToSummary,
                   {.label_selector =
                        fmt::format("projectsveltos.io/cluster-name={},projectsveltos.io/cluster-type={}",
                                    id_.name, id_.capi ? "Capi" : "Sveltos")}),
        clusters_(client, id_.target(), ToCluster),
        cluster_profiles_(client, Collection("clusterprofiles", ""), ToProfile),
        profiles_(client, Collection("profiles", id_.ns), ToProfile) {}

  std::string_view engine() const override { return kEngine; }

  Desired Cached(const Release& release) const override { return Answer(release, Remembered()); }

  // Profiles come last, so that they are never older than the summaries that Sveltos made from them.
  Desired Fresh(const Release& release) const override {
    const View<Summary> summaries = summaries_.Fresh();
    if (const absl::Status& fault = summaries.status(); !fault.ok())
      return Answer(release, {fault, fault, fault, fault});
    return Answer(release, {summaries, clusters_.Fresh(), cluster_profiles_.Fresh(), profiles_.Fresh()});
  }

  void Load() override {
    summaries_.Load();
    if (!summaries_.Cached().ok()) return;
    clusters_.Load();
    cluster_profiles_.Load();
    profiles_.Load();
  }

  std::shared_ptr<void> Follow(std::function<void()> on_change) override {
    return std::make_shared<std::vector<std::shared_ptr<void>>>(
        std::vector{summaries_.Follow(on_change), clusters_.Follow(on_change),
                    cluster_profiles_.Follow(on_change), profiles_.Follow(on_change)});
  }

  runtime::EngineHealth health() const override {
    const Views views = Remembered();
    const bool lost = views.status().ok() && (*views.clusters)->empty();
    return {kEngine, fmt::format("{} of {}", id_, server_),
            lost ? "there is no " + ToString(id_) : Message(views.status())};
  }

 private:
  Views Remembered() const {
    return {summaries_.Cached(), clusters_.Cached(), cluster_profiles_.Cached(), profiles_.Cached()};
  }

  Desired Answer(const Release& release, const Views& views) const {
    if (const absl::Status status = views.status(); !status.ok()) {
      const bool bound = release.binding && release.binding->engine == kEngine;
      const bool managed =
          views.summaries.ok() && std::ranges::any_of(**views.summaries, [&](const auto& named) {
            return named.second.managing.contains(release.key);
          });
      return bound || managed ? Desired{.engine = kEngine, .why = Message(status)} : Desired{};
    }
    const Items<Cluster>& clusters = **views.clusters;
    return Describe(release, {id_, clusters.empty() ? nullptr : &clusters.begin()->second, **views.summaries,
                              **views.cluster_profiles, **views.profiles});
  }

  const ClusterId id_;
  const std::string server_;
  Mirror<Summary> summaries_;
  Mirror<Cluster> clusters_;
  Mirror<Profile> cluster_profiles_;
  Mirror<Profile> profiles_;
};

}  // namespace

std::unique_ptr<runtime::Adapter> MakeAdapter(const kube::Client& management, ClusterId id) {
  return std::make_unique<Sveltos>(management, std::move(id));
}

}  // namespace belay::adapters::sveltos
