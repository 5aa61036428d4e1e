// The address of a collection or an object in the API.
#pragma once

#include <absl/status/statusor.h>

#include "agent/model/catalog.h"
#include "agent/model/object.h"

namespace belay::kube {

struct Target {
  std::string group;  // Empty for the core group.
  std::string version;
  std::string plural;
  std::string ns;    // Empty for a cluster-scoped resource, or for every namespace.
  std::string name;  // Empty for the collection.
  std::string subresource;

  Target In(std::string other_ns) const {
    return {group, version, plural, std::move(other_ns), name, subresource};
  }
  Target Named(std::string other_name) const {
    return {group, version, plural, ns, std::move(other_name), subresource};
  }
  Target Sub(std::string other) const { return {group, version, plural, ns, name, std::move(other)}; }
};

// Drops the namespace of a cluster-scoped resource. A `ref` with no name gives the collection.
Target TargetFor(const Resource& resource, const ObjectRef& ref = {});

// The URL path. InvalidArgument for a part that would change its meaning, such as ".." or "a/b".
absl::StatusOr<std::string> PathOf(const Target& target);

using Query = std::vector<std::pair<std::string, std::string>>;

// "?a=b&c=d", escaped, leaving out empty values.
std::string EncodeQuery(const Query& query);

// Percent-encodes every byte but letters, digits and "-._~".
std::string EscapeUrl(std::string_view text);

// The field selector for exactly this name.
std::string NameSelector(std::string_view name);

}  // namespace belay::kube
