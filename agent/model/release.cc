#include "agent/model/release.h"

namespace belay {
namespace {

template <typename Predicate>
const Revision* FindLast(const std::vector<Revision>& revisions, Predicate matches) {
  const auto found = std::find_if(revisions.rbegin(), revisions.rend(), matches);
  return found == revisions.rend() ? nullptr : &*found;
}

}  // namespace

std::string_view ToString(Level level) {
  constexpr std::array<std::string_view, 3> kNames = {"Observed", "Managed", "Protected"};
  return kNames.at(static_cast<std::size_t>(level));
}

std::string_view ToString(Origin origin) {
  constexpr std::array<std::string_view, 6> kNames = {"manifest",     "hook",           "crd-folder",
                                                      "made-by-hook", "claim-template", "owner"};
  return kNames.at(static_cast<std::size_t>(origin));
}

std::string_view ToString(Existence existence) {
  constexpr std::array<std::string_view, 4> kNames = {"unknown", "live", "gone", "foreign"};
  return kNames.at(static_cast<std::size_t>(existence));
}

std::string_view ToString(Presence presence) {
  constexpr std::array<std::string_view, 4> kNames = {"live", "corrupt", "missing", "pruned"};
  return kNames.at(static_cast<std::size_t>(presence));
}

const Revision* Release::Newest() const {
  return FindLast(revisions, [](const Revision& r) { return r.presence == Presence::kLive; });
}

HelmStatus Release::Status() const {
  const Revision* newest = Newest();
  return newest == nullptr ? HelmStatus::kUnknown : newest->record.status;
}

const Revision* Release::Deployed() const {
  return FindLast(revisions, [](const Revision& r) {
    return r.presence == Presence::kLive && r.record.status == HelmStatus::kDeployed;
  });
}

const Revision* Release::LastGood() const {
  return FindLast(revisions, [](const Revision& r) { return r.good; });
}

const Revision* Release::Find(int number) const {
  return FindLast(revisions, [&](const Revision& r) { return r.record.revision == number; });
}

const DataObject* Release::FindData(const ObjectRef& ref) const {
  return FindIf(ledger.data, [&](const DataObject& object) { return SameObject(object.ref, ref); });
}

std::set<std::string> BodyIds(const Release& release) {
  std::set<std::string> ids;
  for (const Revision& revision : release.revisions) ids.insert(revision.body_id);
  for (const TrashedVolume& volume : release.trash.volumes) ids.insert(volume.body_id);
  for (const RestorePoint& point : release.trash.points) ids.insert(point.body_id);
  for (const Copy& copy : release.trash.copies) ids.insert(copy.body_id);
  ids.erase("");
  return ids;
}

bool Release::HasRecords() const {
  if (tracking) return tracking->present;
  return std::ranges::any_of(revisions, HasSecret);
}

}  // namespace belay
