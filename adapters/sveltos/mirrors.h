// The objects of the management cluster that bear on one managed cluster. Thread-safe.
#pragma once

#include "adapters/mirror.h"
#include "adapters/sveltos/objects.h"

namespace belay::adapters::sveltos {

struct Views {
  View<Summary> summaries;
  View<Cluster> clusters;
  View<Profile> cluster_profiles;
  View<Profile> profiles;

  absl::Status status() const;
};

struct Mirrors {
  Mirrors(const kube::Client& client, ClusterId cluster);

  Views Cached() const;
  Views Fresh() const;
  // What `views` say of a release.
  Desired Answer(const Release& release, const Views& views) const;

  const ClusterId id;
  Mirror<Summary> summaries;
  Mirror<Cluster> clusters;
  Mirror<Profile> cluster_profiles;
  Mirror<Profile> profiles;
};

}  // namespace belay::adapters::sveltos
