// Helm ignores the refusal of its `uninstalling` write and carries on. This follows each such attempt through
// the requests that Helm has left to make, so that those are refused and the same requests pass again
// afterwards.
#pragma once

#include "agent/model/common.h"
#include "agent/model/release.h"

namespace belay::core {

// Helm sends an attempt's requests back to back; this leaves room for a throttled client.
inline constexpr Seconds kAttemptQuietPeriod{30};

// A Helm that read its records before they went may still be at work on its uninstall.
bool WasJustLetGo(const Release& release, Time now);

// The open attempts on one release. Each Take method says whether the request is an attempt's, and counts it.
class RefusedUninstalls {
 public:
  // `written` is the record that Helm tried to store.
  void StatusRefused(const Record& written, Time now);

  // A new revision is about to prune these, so their deletion no longer marks an attempt.
  void YieldToPrune(const std::vector<ObjectRef>& pruned);

  // The delete hook of this name that an open attempt's record has, which belay may never have read.
  std::optional<Hook> FindHook(const ObjectRef& ref) const;

  std::vector<ObjectRef> DeleteOnlyHooks() const;
  // Whether an attempt has yet to delete this.
  bool Awaits(const ObjectRef& ref) const;

  bool TakeObjectDelete(const LiveObject& object, Time now);
  // The API server asks about a refused delete once more if the object has changed meanwhile.
  bool TakeRetry(const LiveObject& object, Time now);
  bool TakeHookRequest(const Hook& hook, Time now);
  bool TakePurge(Time now);
  // With --keep-history, Helm 4 ends by superseding the deployed record.
  bool TakeSupersede(Time now);

  // Also forgets attempts whose Helm has gone quiet.
  bool Idle(Time now);

 private:
  struct Attempt {
    ObjectSet objects_left;
    std::vector<Hook> delete_hooks;
    bool delete_refused = false;  // Helm then stops after the objects: no hook and no purge follow.
    bool history_kept = false;
    Time last_request{};
  };

  // The oldest attempt that can still reach a hook or the purge, or the end.
  std::vector<Attempt>::iterator Unhindered(Time now);

  std::vector<Attempt> attempts_;
  std::map<std::string, std::string> just_refused_;  // UID to resourceVersion.
  Time last_refused_{};
};

}  // namespace belay::core
