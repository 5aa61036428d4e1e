#include <spdlog/spdlog.h>

#include <list>

#include "adapters/fields.h"
#include "adapters/sveltos/adapter.h"
#include "agent/base/status.h"
#include "agent/kube/watch.h"
#include "agent/runtime/resources.h"

namespace belay::adapters::sveltos {
namespace {

struct Access {
  kube::Target secret;
  kube::Config config;
};

absl::StatusOr<Access> ReadAccess(const kube::Client& management, const ClusterId& id) {
  const absl::StatusOr<json> cluster = management.Get(id.target());
  BELAY_RETURN_IF_ERROR(WithContext(cluster.status(), "cannot read " + ToString(id)));
  std::string name = id.capi ? id.name + "-kubeconfig" : Text(*cluster, "/spec/kubeconfigName");
  if (name.empty()) name = id.name + "-sveltos-kubeconfig";
  const kube::Target target = runtime::Secrets(id.ns).Named(name);
  const std::string what = fmt::format("the kubeconfig in Secret {}/{}", id.ns, name);

  const absl::StatusOr<json> secret = management.Get(target);
  BELAY_RETURN_IF_ERROR(WithContext(secret.status(), "cannot read " + what));
  const std::map<std::string, std::string> data = SecretData(*secret);
  const std::string key = id.capi ? "value" : Text(*cluster, "/spec/kubeconfigKeyName");
  const auto entry = key.empty() ? data.begin() : data.find(key);
  if (entry == data.end()) return NotFound("{} is missing: it has no key {}", what, key);
  absl::StatusOr<kube::Config> config = kube::ParseConfig(entry->second);
  BELAY_RETURN_IF_ERROR(WithContext(config.status(), what));
  return Access{target, *std::move(config)};
}

class Rotation {
 public:
  Rotation(kube::Client management, ClusterId id, Access first,
           std::function<void(const std::string&)> on_moved)
      : management_(std::move(management)),
        id_(std::move(id)),
        first_(std::move(first)),
        on_moved_(std::move(on_moved)),
        credentials_(first_.config.credentials) {
    const auto reread = [this](const auto&...) { reading_.Post([this] { Reread(); }); };
    for (const kube::Target& target : {id_.target(), first_.secret}) {
      watchers_.emplace_back(
          management_, target, kube::ListOptions{.metadata_only = true},
          kube::WatchHandlers{.on_list = reread, .on_event = reread, .on_recovered = reread});
    }
  }

  kube::Credentials credentials() const { return credentials_.Get(); }

 private:
  void Reread() {
    const absl::StatusOr<Access> now = ReadAccess(management_.WithStop(reading_.stop_token()), id_);
    if (!now.ok()) {
      if (!absl::IsCancelled(now.status()))
        spdlog::warn("{}; keeping the last credentials", Message(now.status()));
    } else if (now->secret.name != first_.secret.name || now->config.server != first_.config.server ||
               now->config.ca_pem != first_.config.ca_pem) {
      on_moved_(fmt::format("the kubeconfig of {} has another Secret, server or authority", id_));
    } else {
      credentials_.Set(now->config.credentials);
    }
  }

  const kube::Client management_;
  const ClusterId id_;
  const Access first_;
  const std::function<void(const std::string&)> on_moved_;
  Guarded<kube::Credentials> credentials_;
  TaskGroup reading_{1};  // Keeps an older answer from replacing a newer one.
  std::list<kube::Watcher> watchers_;
};

}  // namespace

absl::StatusOr<kube::Client> ConnectToManaged(const kube::Client& management, const ClusterId& id,
                                              std::function<void(const std::string&)> on_moved) {
  BELAY_ASSIGN_OR_RETURN(Access access, ReadAccess(management, id));
  const auto rotation = std::make_shared<Rotation>(management, id, access, std::move(on_moved));
  access.config.rotating = [rotation] { return rotation->credentials(); };
  return kube::Client(std::move(access.config));
}

}  // namespace belay::adapters::sveltos
