#include "agent/core/crd_installers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/time/time.h>

namespace belay::core {
namespace {

// Helm waits a minute at most for the CRDs, and then renders the chart.
constexpr Seconds kLongestInstallDelay{120};
// Installs that begin within this time of each other may have run at once.
constexpr Seconds kUsualInstallDelay{10};

// Why an install may have brought a CRD, from strong to weak.
enum class CrdEvidence : std::uint8_t {
  kListsIt,
  kHasSubcharts,
  kTiming,  // Chart.yaml need not declare a subchart.
};

struct Install {
  Time began;
  const Release* release;
};

struct PossibleInstaller : Install {
  CrdEvidence evidence;
};

const Revision* FirstRevision(const Release& release) {
  const Revision* first = release.Find(1);
  return first != nullptr && first->record.install == release.NewestKnown()->record.install ? first : nullptr;
}

// Once the first record has been pruned, only the installer's own clock tells.
std::optional<Time> InstallBegan(const Release& release) {
  if (release.tracking || release.revisions.empty()) return std::nullopt;
  if (const Revision* first = FirstRevision(release)) return first->record.created;
  absl::Time began;
  if (!absl::ParseTime(absl::RFC3339_full, release.NewestKnown()->record.install, &began, nullptr))
    return std::nullopt;
  return Time(Seconds(absl::ToUnixSeconds(began)));
}

// Helm's command line writes records as "Helm", and objects under its program's name. An engine has one name
// for both.
bool SharesManager(const Release& release, const LiveCrd& crd) {
  const auto is_helm = [](const std::string& manager) {
    return absl::StrContains(absl::AsciiStrToLower(manager), "helm");
  };
  const bool by_helm = std::ranges::any_of(crd.managers, is_helm);
  return std::ranges::any_of(release.revisions, [&](const Revision& revision) {
    const std::string& manager = revision.record.manager;
    return (by_helm && is_helm(manager)) || (release.binding && crd.managers.contains(manager));
  });
}

// Timestamps have whole seconds. Within one, only resource versions tell that an install had already ended:
// Kubernetes does not promise their order across kinds, but one etcd keeps it.
bool EndedBefore(const Release& release, const LiveCrd& crd) {
  const Revision* first = FirstRevision(release);
  std::uint64_t written = 0;
  std::uint64_t made = 0;
  return first != nullptr && first->record.created == crd.created &&
         absl::SimpleAtoi(first->record.resource_version, &written) &&
         absl::SimpleAtoi(crd.first_version, &made) && written < made;
}

bool Lists(const Release& release, const std::string& name) {
  const DataObject* data = release.FindData(CrdRef(name));
  return data != nullptr && (data->since_revision != 0 || release.tracking);
}

// The installs that followed the CRD closely enough to have brought it, in order.
std::vector<PossibleInstaller> FindPossibleInstallers(const std::vector<Install>& installs,
                                                      const std::string& name, const LiveCrd& crd) {
  std::vector<PossibleInstaller> candidates;
  for (auto install = std::ranges::lower_bound(installs, crd.created, {}, &Install::began);
       install != installs.end() && install->began - crd.created <= kLongestInstallDelay; ++install) {
    if (!SharesManager(*install->release, crd)) continue;
    if (Lists(*install->release, name)) {
      candidates.push_back({*install, CrdEvidence::kListsIt});
    } else if (EndedBefore(*install->release, crd)) {
      continue;
    } else if (install->release->NewestKnown()->record.has_subcharts) {
      candidates.push_back({*install, CrdEvidence::kHasSubcharts});
    } else if (crd.watched && install->began - crd.created <= kUsualInstallDelay) {
      candidates.push_back({*install, CrdEvidence::kTiming});
    }
  }
  return candidates;
}

// Within one second the record may have come before the CRD, unless the release has use for its group.
const PossibleInstaller* FirstAfter(const std::vector<PossibleInstaller>& candidates, const std::string& name,
                                    const LiveCrd& crd) {
  const auto uses_group = [&](const ManifestObject& object) {
    return name.substr(name.find('.') + 1) == object.ref.group;
  };
  const PossibleInstaller* first = FindIf(candidates, [&](const PossibleInstaller& each) {
    return each.began > crd.created || each.evidence == CrdEvidence::kListsIt ||
           std::ranges::any_of(each.release->NewestKnown()->record.contents.objects, uses_group);
  });
  return first != nullptr || candidates.empty() ? first : candidates.data();
}

// Another install's record can slip in between a CRD and its installer's record. A tenant can forge any time
// but the API server's.
const PossibleInstaller& Strongest(const std::vector<PossibleInstaller>& candidates,
                                   const PossibleInstaller& first) {
  const PossibleInstaller* strongest = &first;
  for (const PossibleInstaller& each : candidates) {
    if (each.evidence < strongest->evidence && each.began <= first.began + kUsualInstallDelay &&
        FirstRevision(*each.release) != nullptr)
      strongest = &each;
  }
  return *strongest;
}

std::optional<ReleaseKey> FindRival(const std::vector<PossibleInstaller>& candidates,
                                    const PossibleInstaller& installer) {
  const Time latest =
      installer.began + (installer.evidence == CrdEvidence::kListsIt ? Seconds(0) : kUsualInstallDelay);
  const PossibleInstaller* rival = FindIf(candidates, [&](const PossibleInstaller& each) {
    return &each != &installer && each.evidence == CrdEvidence::kHasSubcharts && each.began <= latest &&
           each.release->IsInstalled();
  });
  return rival == nullptr ? std::nullopt : std::optional(rival->release->key);
}

// `holder` is a release whose ledger has the CRD, if any does.
void FindInstaller(const std::vector<Install>& installs, const Release* holder, const std::string& name,
                   LiveCrd& crd) {
  const std::vector<PossibleInstaller> candidates = FindPossibleInstallers(installs, name, crd);
  const PossibleInstaller* first =
      holder == nullptr ? FirstAfter(candidates, name, crd) : FindBy(candidates, &Install::release, holder);
  if (first != nullptr) {
    const PossibleInstaller& strongest = Strongest(candidates, *first);
    holder = strongest.release;
    crd.rival = FindRival(candidates, strongest);
  }
  if (holder != nullptr) crd.installer = holder->key;
  if (holder != nullptr && (!holder->removal || holder->HasRecords())) return;

  // A CRD that Helm made, and whose release has gone, passes to the next install that lists it.
  const Time since = holder == nullptr ? crd.created : holder->removal->began;
  const Install* heir = FindIf(installs, [&](const Install& install) {
    return install.began >= since && install.release->IsInstalled() && Lists(*install.release, name) &&
           SharesManager(*install.release, crd);
  });
  if (heir != nullptr) crd.installer = heir->release->key;
}

}  // namespace

bool WasInstalledJustAfter(const Release& release, const LiveCrd& crd) {
  const Revision* first = release.tracking ? nullptr : FirstRevision(release);
  return first != nullptr && SharesManager(release, crd) && first->record.created >= crd.created &&
         first->record.created - crd.created <= kLongestInstallDelay;
}

bool MayHaveFoundInPlace(const Release& release, const LiveCrd& crd) {
  const std::optional<Time> began = InstallBegan(release);
  return began && *began >= crd.created && !EndedBefore(release, crd) && release.IsInstalled() &&
         release.NewestKnown()->record.has_subcharts;
}

void FindInstallers(std::span<const std::shared_ptr<const Release>> releases, LiveCrds& crds) {
  std::vector<Install> installs;
  std::map<std::string_view, const Release*> holders;  // By the CRD's UID.
  for (const std::shared_ptr<const Release>& release : releases) {
    if (const std::optional<Time> began = InstallBegan(*release)) installs.push_back({*began, release.get()});
    for (const DataObject& data : release->ledger.data) {
      if (data.origin != Origin::kCrdFolder || data.uid.empty()) continue;
      const Release*& holder = holders[data.uid];
      // One that does not list it would lose it to any other installer.
      if (holder == nullptr || !holder->IsInstalled() ||
          (release->IsInstalled() && !Lists(*release, data.ref.name)))
        holder = release.get();
    }
  }
  std::ranges::stable_sort(installs, {}, &Install::began);
  for (auto& [name, crd] : crds) {
    crd.installer = crd.rival = std::nullopt;
    if (!crd.mark && !crd.hook) FindInstaller(installs, holders[crd.uid], name, crd);
  }
}

}  // namespace belay::core
