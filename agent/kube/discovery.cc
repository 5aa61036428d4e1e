#include "agent/kube/discovery.h"

#include <charconv>

#include "agent/base/status.h"

namespace belay::kube {
namespace {

constexpr const char* kPlain = "application/json";
constexpr const char* kAggregatedOrPlain =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,"
    "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

absl::StatusOr<json> Fetch(const Client& client, const std::string& path, const char* accept) {
  BELAY_ASSIGN_OR_RETURN(const std::string body, client.Send({.path = path, .accept = accept}));
  absl::StatusOr<json> document = ParseJson(body);
  if (document.ok()) return document;
  return Unavailable("the answer from {}{} is not JSON", client.server(), path);
}

// Versions must arrive most preferred first.
void Add(Catalog& catalog, Resource resource, const json& entry) {
  if (resource.kind.empty()) return;
  const std::vector<std::string> verbs = Texts(entry, "/verbs");
  resource.verbs = {verbs.begin(), verbs.end()};
  resource.short_names = Texts(entry, "/shortNames");
  Resource& known = catalog.resources.try_emplace({resource.group, resource.kind}, resource).first->second;
  // Several resources can have one kind, as OpenShift's templates and processedtemplates do. The one that
  // stores objects can be listed.
  if (known.plural != resource.plural && !known.verbs.contains("list") && resource.verbs.contains("list"))
    known = resource;
  known.versions.insert(resource.version);
}

void AddAggregated(Catalog& catalog, const json& group) {
  const std::string name = Text(group, "/metadata/name");
  for (const json& version : At(group, "/versions")) {
    if (Text(version, "/freshness") == "Stale") {
      catalog.unavailable_groups.insert(name);
      continue;
    }
    for (const json& entry : At(version, "/resources")) {
      Add(catalog,
          {name, Text(version, "/version"), Text(entry, "/responseKind/kind"), Text(entry, "/resource"),
           Text(entry, "/scope") == "Namespaced"},
          entry);
    }
  }
}

absl::Status AddGroup(const Client& client, Catalog& catalog, const std::string& group,
                      const std::vector<std::string>& versions) {
  for (const std::string& version : versions) {
    const std::string path =
        (group.empty() ? "/api" : "/apis/" + EscapeUrl(group)) + "/" + EscapeUrl(version);
    const absl::StatusOr<json> list = Fetch(client.WithTimeout(std::chrono::seconds(10)), path, kPlain);
    if (!list.ok() && (group.empty() || absl::IsCancelled(list.status()))) return list.status();
    if (!list.ok() || !At(*list, "/resources").is_array()) {
      catalog.unavailable_groups.insert(group);
      continue;
    }
    for (const json& entry : At(*list, "/resources")) {
      const std::string plural = Text(entry, "/name");
      if (plural.find('/') != std::string::npos) continue;  // A subresource.
      Add(catalog, {group, version, Text(entry, "/kind"), plural, Flag(entry, "/namespaced")}, entry);
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> VersionsOf(const json& group) {
  std::vector<std::string> versions;
  for (const json& version : At(group, "/versions")) versions.push_back(Text(version, "/version"));
  const auto preferred = std::ranges::find(versions, Text(group, "/preferredVersion/version"));
  if (preferred != versions.end()) std::rotate(versions.begin(), preferred, preferred + 1);
  return versions;
}

// Hosted clusters report a minor version such as "30+".
int LeadingNumber(const std::string& text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

absl::StatusOr<Catalog> Discover(const Client& client, bool aggregated) {
  Catalog catalog;
  for (const char* root : {"/api", "/apis"}) {
    BELAY_ASSIGN_OR_RETURN(const json document,
                           Fetch(client, root, aggregated ? kAggregatedOrPlain : kPlain));
    const std::string kind = Text(document, "/kind");
    if (kind == "APIGroupDiscoveryList") {
      for (const json& group : At(document, "/items")) AddAggregated(catalog, group);
    } else if (kind == "APIVersions") {
      BELAY_RETURN_IF_ERROR(AddGroup(client, catalog, "", Texts(document, "/versions")));
    } else if (kind == "APIGroupList") {
      for (const json& group : At(document, "/groups")) {
        BELAY_RETURN_IF_ERROR(AddGroup(client, catalog, Text(group, "/name"), VersionsOf(group)));
      }
    } else {
      return Unavailable("{}{} doesn't list API groups", client.server(), root);
    }
  }
  return catalog;
}

std::shared_ptr<const Catalog> DiscoveryCache::Get() const {
  const MutexLock lock(mutex_);
  return catalog_;
}

absl::Status DiscoveryCache::Refresh() {
  const std::int64_t read = ++reads_;
  BELAY_ASSIGN_OR_RETURN(Catalog catalog, Discover(client_));
  const MutexLock lock(mutex_);
  if (read < newest_read_) return absl::OkStatus();
  newest_read_ = read;
  catalog_ = std::make_shared<const Catalog>(std::move(catalog));
  return absl::OkStatus();
}

absl::StatusOr<Version> ServerVersion(const Client& client) {
  BELAY_ASSIGN_OR_RETURN(const json document, Fetch(client, "/version", kPlain));
  Version version{LeadingNumber(Text(document, "/major")), LeadingNumber(Text(document, "/minor")),
                  Text(document, "/gitVersion")};
  if (version.major == 0) return absl::UnavailableError(client.server() + " reports no Kubernetes version");
  return version;
}

}  // namespace belay::kube
