#include "agent/runtime/local_volumes.h"

#include <absl/strings/ascii.h>

#include "agent/kube/list.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {
namespace {

// Each driver has its own: kubernetes.io/hostname, topology.topolvm.io/node, openebs.io/nodename.
bool NamesOneNode(const std::string& key) {
  const std::string name = absl::AsciiStrToLower(key.substr(key.rfind('/') + 1));
  return name == "hostname" || name == "node" || name == "nodename" || name == "nodeid" ||
         key == "metadata.name";
}

// A Node's label may differ from its name, and a driver that restarts may drop its label for a while.
bool IsNodeGone(const kube::Client& client, const std::string& key, const std::string& value) {
  const kube::Target nodes{"", "v1", "nodes"};
  const auto is_going = [](const json& node) { return !Text(node, "/metadata/deletionTimestamp").empty(); };
  const absl::StatusOr<json> named = client.GetMetadata(nodes.Named(value));
  if (!absl::IsNotFound(named.status())) return named.ok() && is_going(*named);
  if (key == "metadata.name") return true;
  const auto labelled =
      kube::ListAll(client, nodes, {.label_selector = key + "=" + value, .metadata_only = true});
  return labelled.ok() && std::ranges::all_of(*labelled, is_going);
}

bool IsTermOfGoneNodes(const kube::Client& client, const json& term) {
  const auto names_gone_nodes = [&](const json& requirement) {
    const std::string key = Text(requirement, "/key");
    const std::vector<std::string> values = Texts(requirement, "/values");
    return Text(requirement, "/operator") == "In" && NamesOneNode(key) && !values.empty() &&
           std::ranges::all_of(values,
                               [&](const std::string& value) { return IsNodeGone(client, key, value); });
  };
  return std::ranges::any_of(At(term, "/matchExpressions"), names_gone_nodes) ||
         std::ranges::any_of(At(term, "/matchFields"), names_gone_nodes);
}

}  // namespace

bool IsOnGoneNode(const kube::Client& client, const LiveObject& object) {
  std::string name = object.ref.name;
  if (IsClaim(object.ref)) {
    const absl::StatusOr<json> claim = client.Get(VolumeClaims().In(object.ref.ns).Named(name));
    if (!claim.ok()) return false;
    name = Text(*claim, "/spec/volumeName");
    if (name.empty())
      return !object.selected_node.empty() && IsNodeGone(client, "metadata.name", object.selected_node);
  }
  const json volume = client.Get({"", "v1", "persistentvolumes", "", name}).value_or(json());
  const json& terms = At(volume, "/spec/nodeAffinity/required/nodeSelectorTerms");
  return !terms.empty() &&
         std::ranges::all_of(terms, [&](const json& term) { return IsTermOfGoneNodes(client, term); });
}

}  // namespace belay::runtime
