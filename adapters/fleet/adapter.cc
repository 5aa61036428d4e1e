#include "adapters/fleet/adapter.h"

#include "adapters/fields.h"
#include "adapters/fleet/intent.h"
#include "adapters/mirror.h"
#include "agent/base/mutex.h"
#include "agent/runtime/resources.h"

namespace belay::adapters::fleet {
namespace {

constexpr const char* kSecret = "fleet-agent";
constexpr const char* kLease = "fleet-agent";

std::string KubeconfigOf(const json& secret) { return SecretData(secret)["kubeconfig"]; }

kube::Target BundleDeployments(const std::string& ns) {
  return {"fleet.cattle.io", "v1alpha1", "bundledeployments", ns};
}

// The cluster that one registration of the agent leads to.
struct Upstream {
  Upstream(std::string text, kube::Client connected)
      : kubeconfig(std::move(text)),
        ns(connected.config().ns),
        server(connected.server()),
        client(std::move(connected)),
        deployments(client, BundleDeployments(ns), ToBundleDeployment) {}

  const std::string kubeconfig;
  const std::string ns;
  const std::string server;
  const kube::Client client;
  Mirror<BundleDeployment> deployments;
};

using Connection = absl::StatusOr<std::shared_ptr<Upstream>>;

Desired Unknown(const Ownership& ownership, const absl::Status& why) {
  return {
      .engine = kEngine, .source = "BundleDeployment " + ownership.bundle_deployment, .why = Message(why)};
}

class Fleet final : public runtime::Adapter {
 public:
  Fleet(const kube::Client& guarded, std::string ns)
      : guarded_(guarded),
        ns_(std::move(ns)),
        secret_(guarded, runtime::Secrets(ns_).Named(kSecret), KubeconfigOf),
        lease_(guarded, {"coordination.k8s.io", "v1", "leases", ns_, kLease}, LeadingSince) {}

  std::string_view engine() const override { return kEngine; }

  Desired Cached(const Release& release) const override {
    const std::optional<Ownership> ownership = FindOwnership(release, ns_);
    if (!ownership) return TakeOver(release);
    const Connection upstream = connection_.Get();
    if (!upstream.ok()) return Unknown(*ownership, upstream.status());
    return Answer(release, *ownership, **upstream, (*upstream)->deployments.Cached(), lease_.Cached());
  }

  Desired Fresh(const Release& release) const override {
    const std::optional<Ownership> ownership = FindOwnership(release, ns_);
    if (!ownership) return TakeOver(release);
    const Connection upstream = Connect(secret_.Fresh());
    if (!upstream.ok()) return Unknown(*ownership, upstream.status());
    const Mirror<BundleDeployment>& deployments = (*upstream)->deployments;
    // Its own BundleDeployment settles most cases, and the whole list can be megabytes.
    const View<BundleDeployment> own = deployments.Fresh(ownership->bundle_deployment);
    const bool settled = !own.ok() || (!(*own)->empty() && (*own)->begin()->second.release == release.key);
    return Answer(release, *ownership, **upstream, settled ? own : deployments.Fresh(),
                  IsDeploying(release) ? lease_.Fresh() : lease_.Cached());
  }

  // Fleet takes a conflict over an object's owner for hopeless, and notes the deployment as applied. Its
  // agent looks at a BundleDeployment again when the sync generation changes, and then writes its own.
  absl::Status RetrySuccessor(const Release& release) const override {
    const std::optional<Ownership> ownership = FindOwnership(release, ns_);
    if (!ownership) return absl::OkStatus();
    BELAY_ASSIGN_OR_RETURN(const std::shared_ptr<Upstream> upstream, connection_.Get());
    kube::Target target = BundleDeployments(upstream->ns).Named(ownership->bundle_deployment);
    BELAY_ASSIGN_OR_RETURN(const json object, upstream->client.Get(target));
    if (!ToBundleDeployment(object).gave_up) return absl::OkStatus();
    target.subresource = "status";
    const json patch = {{"metadata", {{"resourceVersion", Text(object, "/metadata/resourceVersion")}}},
                        {"status",
                         {{"appliedDeploymentID", nullptr},
                          {"syncGeneration", Number(object, "/status/syncGeneration") - 1}}}};
    return WithContext(upstream->client.MergePatch(target, patch).status(),
                       "cannot have Fleet try BundleDeployment " + target.name + " again");
  }

  void Load() override {
    secret_.Load();
    const Connection upstream = Connect(secret_.Cached());
    if (upstream.ok()) {
      (*upstream)->deployments.Load();
      lease_.Load();
    }
    connection_.Set(upstream);
  }

  std::shared_ptr<void> Follow(std::function<void()> on_change) override {
    // In the order that lets each be destroyed before what it uses.
    struct Watches {
      std::shared_ptr<Upstream> upstream;
      std::shared_ptr<void> deployments;
      std::shared_ptr<void> lease;
      std::shared_ptr<void> secret;
    };
    const auto watches = std::make_shared<Watches>();
    const auto follow = [this, on_change = std::move(on_change), &now = *watches] {
      const Connection upstream = Connect(secret_.Cached());
      if (upstream.ok() && *upstream != connection_.Get().value_or(nullptr)) (*upstream)->deployments.Load();
      connection_.Set(upstream);
      if (upstream.value_or(nullptr) != now.upstream) {
        now.deployments.reset();
        now.upstream = upstream.value_or(nullptr);
        if (now.upstream) now.deployments = now.upstream->deployments.Follow(on_change);
        if (now.upstream && !now.lease) now.lease = lease_.Follow(on_change);
      }
      on_change();
    };
    follow();
    watches->secret = secret_.Follow(follow);
    return watches;
  }

  runtime::EngineHealth health() const override {
    const View<std::string> secret = secret_.Cached();
    if (!secret.ok() || (*secret)->empty()) return {kEngine};
    const Connection upstream = connection_.Get();
    if (!upstream.ok()) return {kEngine, SecretName(), Message(upstream.status())};
    return {kEngine, fmt::format("namespace {} of {}", (*upstream)->ns, (*upstream)->server),
            Message((*upstream)->deployments.Cached().status())};
  }

 private:
  Desired Answer(const Release& release, const Ownership& ownership, const Upstream& upstream,
                 const View<BundleDeployment>& deployments, const View<Time>& lease) const {
    if (!deployments.ok()) return Unknown(ownership, deployments.status());
    // A Lease that cannot be read is only no evidence.
    const Time leading_since = lease.ok() && !(*lease)->empty() ? (*lease)->begin()->second : Time{};
    Desired desired = Describe(release, ownership, upstream.ns, **deployments, leading_since);
    desired.account = fmt::format("system:serviceaccount:{}:fleet-agent", ns_);
    return desired;
  }

  // It is never consent, so the cache will do.
  Desired TakeOver(const Release& release) const {
    const Connection upstream = connection_.Get();
    if (!upstream.ok()) return {};
    const View<BundleDeployment> deployments = (*upstream)->deployments.Cached();
    return deployments.ok() ? DescribeTakeOver(release, (*upstream)->ns, **deployments) : Desired();
  }

  std::string SecretName() const { return fmt::format("Secret {}/{}", ns_, kSecret); }

  // The present connection, unless the Secret has changed.
  Connection Connect(const View<std::string>& secret) const {
    BELAY_RETURN_IF_ERROR(secret.status());
    if ((*secret)->empty()) return absl::NotFoundError("there is no " + SecretName());
    const std::string& kubeconfig = (*secret)->begin()->second;
    if (Connection known = connection_.Get(); known.ok() && (*known)->kubeconfig == kubeconfig) return known;
    absl::StatusOr<kube::Config> config = kube::ParseConfig(kubeconfig);
    if (!config.ok()) return WithContext(config.status(), "the kubeconfig in " + SecretName());
    return std::make_shared<Upstream>(kubeconfig, guarded_.Elsewhere(*std::move(config)));
  }

  const kube::Client guarded_;
  const std::string ns_;
  Mirror<std::string> secret_;
  Mirror<Time> lease_;
  Guarded<Connection> connection_{absl::UnknownError("belay has not read its objects yet")};
};

}  // namespace

std::unique_ptr<runtime::Adapter> MakeAdapter(const kube::Client& guarded, std::string agent_namespace) {
  return std::make_unique<Fleet>(guarded, std::move(agent_namespace));
}

}  // namespace belay::adapters::fleet
