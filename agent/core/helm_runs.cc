#include "agent/core/helm_runs.h"

#include "agent/core/refused_uninstalls.h"

namespace belay::core {
namespace {

constexpr std::size_t kMaxHelmRuns = 4;

}  // namespace

void HelmRuns::Begin(const std::string& user, const Record& record, const std::vector<ObjectRef>& deletes,
                     std::set<std::string> recycled, Time now) {
  Run run{user, record.revision, record.install, IsUninstall(record.status), {}, std::move(recycled), now};
  std::erase_if(
      runs_, [&](const Run& earlier) { return earlier.user == user && earlier.uninstall == run.uninstall; });
  if (deletes.empty() && run.recycled.empty()) return;
  for (const ObjectRef& ref : deletes) run.deletes.Insert(ref);
  if (runs_.size() == kMaxHelmRuns) runs_.erase(runs_.begin());
  runs_.push_back(std::move(run));
}

bool HelmRuns::Deletes(const std::string& user, const ObjectRef& ref) const {
  return std::ranges::any_of(runs_,
                             [&](const Run& run) { return run.user == user && run.deletes.Contains(ref); });
}

void HelmRuns::Deleted(const std::string& user, const ObjectRef& ref) {
  for (Run& run : runs_) {
    if (run.user == user && run.deletes.Erase(ref)) return;
  }
}

bool HelmRuns::Recycles(const std::string& uid) const {
  return std::ranges::any_of(runs_, [&](const Run& run) { return run.recycled.contains(uid); });
}

void HelmRuns::Expire(const Release& release, Time now) {
  std::erase_if(runs_, [&](const Run& run) {
    // The watch may have yet to show the record, and never shows one that was refused.
    const bool recent = now - run.began <= kAttemptQuietPeriod;
    const Revision* own = release.Find(run.revision);
    if (own == nullptr || own->record.install != run.install) return !recent;
    const HelmStatus status = own->record.status;
    if (!run.uninstall) return HasSecret(*own) ? !IsPending(status) : !recent;
    if (WasJustLetGo(release, now)) return !recent;
    return !HasSecret(*own) || status == HelmStatus::kUninstalled ||
           (status != HelmStatus::kUninstalling && !recent);
  });
}

}  // namespace belay::core
