// The changes to a release's Trash. Nothing else edits one.
#pragma once

#include <variant>

#include "agent/model/event.h"
#include "agent/model/policy.h"
#include "agent/model/release.h"

namespace belay::core {

// Losses that follow each other within this time are one. Nor does a copy outlast its object for longer,
// unless the release is being removed.
inline constexpr std::chrono::hours kLossWindow{1};

namespace trash_change {

// An entry for the same claim stays as it is.
struct Put {
  TrashedVolume volume;
  std::string replaces;  // The UID of an entry that is for the same disk.
};
struct Drop {
  std::string uid;
  std::string who;
  std::string why;
};
struct Free {
  std::string uid;
};
// What has changed of the entries, by UID.
struct Update {
  std::map<std::string, Seconds> served;
  std::map<std::string, Seconds> retention;  // Where a policy has lengthened it.
  std::map<std::string, bool> keep;

  bool empty() const { return served.empty() && retention.empty() && keep.empty(); }
};
// What a read of the cluster found. Claims were read last.
struct Copied {
  std::vector<Copy> live;              // With no numbers of points.
  std::set<std::string> given_up;      // The UIDs of objects that exist, and are no longer the release's.
  std::set<GroupKind> instance_kinds;  // Those that were listed.
  std::string field_manager;           // Empty when it was not read.
};
// The release as it is now stays in a point of its own.
struct BeginRestore {
  Restore restore;
  std::set<std::string> volumes;  // UIDs.
};
// These claims and resources are in the restore's way, and about to go.
struct Displace {
  std::vector<std::string> uids;
};
// Adds to Trash::orphans.
struct Orphan {
  Sighting claim;
};
struct EndRestore {};
// Drops every point that has ended and that no volume or surviving claim needs, and an unfinished restore.
struct Empty {};

}  // namespace trash_change

using TrashChange =
    std::variant<trash_change::Put, trash_change::Drop, trash_change::Free, trash_change::Update,
                 trash_change::Copied, trash_change::BeginRestore, trash_change::Displace,
                 trash_change::Orphan, trash_change::EndRestore, trash_change::Empty>;

// `bodies` are the ids of those that come with the change. Returns what is worth journaling.
std::optional<Event> ChangeTrash(Release& release, const Settings& settings, const TrashChange& change,
                                 const std::set<std::string>& bodies, Time now);

// The last point at which each claim that has a copy existed, by its UID.
std::map<std::string, int> LastPointsOfClaims(const Trash& trash);
// The bound claims that exist now, and did not at that point.
std::vector<ObjectRef> ClaimsMadeSince(const Trash& trash, int point);
// Whether a claim of that point still exists.
bool HasSurvivingClaim(const Trash& trash, const RestorePoint& point);
// The last point of an earlier install, if the present one runs on a claim of it. Or null.
const RestorePoint* PointBeforeReinstall(const Release& release);
// The revision that a restore would deploy if the release were lost now, or null.
const Revision* RevisionToRestore(const Release& release);

}  // namespace belay::core
