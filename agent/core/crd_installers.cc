#include "agent/core/crd_installers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/time/time.h>

namespace belay::core {
namespace {

// Helm waits a minute at most for the CRDs, and then renders the chart.
constexpr Seconds kLongestInstallDelay{120};
// For a chart whose record shows no subchart. Chart.yaml need not declare one.
constexpr Seconds kUsualInstallDelay{10};

struct Install {
  Time began;
  const Release* release;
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

// The lower, the likelier. Empty when the install cannot have brought the CRD.
std::optional<int> Unlikeliness(const Install& install, const std::string& name, const LiveCrd& crd) {
  const Release& release = *install.release;
  if (!SharesManager(release, crd)) return std::nullopt;
  const DataObject* listed = release.FindData(CrdRef(name));
  if (listed != nullptr && listed->since_revision != 0) return 0;
  const Record& newest = release.NewestKnown()->record;
  if (!newest.has_subcharts && !(crd.watched && install.began - crd.created <= kUsualInstallDelay))
    return std::nullopt;
  const bool uses_group = std::ranges::any_of(newest.contents.objects, [&](const ManifestObject& object) {
    return name.substr(name.find('.') + 1) == object.ref.group;
  });
  // Within one second, the record may have come first.
  return install.began == crd.created && !uses_group ? 2 : 1;
}

// A CRD that Helm made, and whose release has gone, passes to the next install that lists it.
const Install* FindHeir(const std::vector<Install>& installs, const std::string& name, const LiveCrd& crd,
                        Time since) {
  return FindIf(installs, [&](const Install& install) {
    return install.began >= since && install.release->IsInstalled() && Unlikeliness(install, name, crd) == 0;
  });
}

}  // namespace

bool WasInstalledJustAfter(const Release& release, const LiveCrd& crd) {
  const Revision* first = release.tracking ? nullptr : FirstRevision(release);
  return first != nullptr && SharesManager(release, crd) && first->record.created >= crd.created &&
         first->record.created - crd.created <= kLongestInstallDelay;
}

void FindInstallers(std::span<const std::shared_ptr<const Release>> releases, LiveCrds& crds) {
  std::vector<Install> installs;
  std::map<std::string_view, const Release*> holders;  // By the CRD's UID.
  for (const std::shared_ptr<const Release>& release : releases) {
    if (const std::optional<Time> began = InstallBegan(*release)) installs.push_back({*began, release.get()});
    for (const DataObject& data : release->ledger.data) {
      if (data.origin != Origin::kCrdFolder || data.uid.empty()) continue;
      const Release*& holder = holders[data.uid];
      if (holder == nullptr || !holder->IsInstalled()) holder = release.get();
    }
  }
  std::ranges::stable_sort(installs, {}, &Install::began);
  for (auto& [name, crd] : crds) {
    crd.installer.reset();
    if (crd.mark || crd.hook) continue;
    const auto* holder = FindOrNull(holders, crd.uid);
    std::optional<int> least;
    for (auto install = std::ranges::lower_bound(installs, crd.created, {}, &Install::began);
         install != installs.end() && install->began - crd.created <= kLongestInstallDelay; ++install) {
      const std::optional<int> unlikeliness = Unlikeliness(*install, name, crd);
      if (!unlikeliness || (least && *least <= *unlikeliness)) continue;
      const DataObject* own = install->release->FindData(CrdRef(name));
      if (holder != nullptr && (own == nullptr || own->uid != crd.uid)) continue;
      least = unlikeliness;
      crd.installer = install->release->key;
    }
    if (holder != nullptr && (!crd.installer || (*holder)->IsInstalled())) crd.installer = (*holder)->key;
    const Release* last = holder == nullptr ? nullptr : *holder;
    const bool orphaned = last == nullptr ? !crd.installer : last->removal && !last->HasRecords();
    if (!orphaned) continue;
    const Time since = last != nullptr && last->removal ? last->removal->began : crd.created;
    if (const Install* heir = FindHeir(installs, name, crd, since)) crd.installer = heir->release->key;
  }
}

}  // namespace belay::core
