#include "agent/core/refused_uninstalls.h"
#include "agent/model/containers.h"

namespace belay::core {
namespace {

constexpr std::size_t kMaxAttempts = 64;
constexpr Seconds kTimeForRetry{1};

}  // namespace

bool WasJustLetGo(const Release& release, Time now) {
  return release.removal && release.removal->authority.kind == Authority::Kind::kLetGo &&
         now - release.removal->began <= kAttemptQuietPeriod;
}

void RefusedUninstalls::StatusRefused(const Record& written, Time now) {
  const bool finishing = written.status == HelmStatus::kUninstalled;
  const bool in_post_delete_hook = std::ranges::any_of(written.contents.hooks, [](const Hook& hook) {
    return hook.Serves("post-delete") && hook.phase == "Running";
  });
  if (const auto open = Unhindered(now); open != attempts_.end() && (finishing || in_post_delete_hook)) {
    open->history_kept = finishing;
    open->last_request = now;
    return;
  }

  Attempt attempt{.history_kept = finishing, .last_request = now};
  for (const ManifestObject& object : written.contents.objects) {
    if (!finishing && !object.keep) attempt.objects_left.Insert(object.ref);
  }
  attempt.delete_hooks = Filtered(written.contents.hooks, &Hook::ServesDelete);
  if (attempts_.size() == kMaxAttempts) attempts_.erase(attempts_.begin());
  attempts_.push_back(std::move(attempt));
}

void RefusedUninstalls::YieldToPrune(const std::vector<ObjectRef>& pruned) {
  for (Attempt& attempt : attempts_) {
    for (const ObjectRef& ref : pruned) attempt.objects_left.Erase(ref);
  }
}

std::optional<Hook> RefusedUninstalls::FindHook(const ObjectRef& ref) const {
  for (const Hook& hook : attempts_ | std::views::transform(&Attempt::delete_hooks) | std::views::join) {
    if (SameObject(hook.object.ref, ref)) return hook;
  }
  return std::nullopt;
}

std::vector<ObjectRef> RefusedUninstalls::DeleteOnlyHooks() const {
  std::vector<ObjectRef> refs;
  for (const Hook& hook : attempts_ | std::views::transform(&Attempt::delete_hooks) | std::views::join) {
    if (hook.ServesOnlyDelete()) refs.push_back(hook.object.ref);
  }
  return refs;
}

bool RefusedUninstalls::Awaits(const ObjectRef& ref) const {
  return std::ranges::any_of(attempts_, [&](const Attempt& each) { return each.objects_left.Contains(ref); });
}

bool RefusedUninstalls::TakeRetry(const LiveObject& object, Time now) {
  const std::string* version = FindOrNull(just_refused_, object.uid);
  // That annotation is the change of a person who now deletes it by hand.
  return !object.allow_delete && version != nullptr && *version != object.resource_version &&
         now - last_refused_ <= kTimeForRetry && just_refused_.erase(object.uid) > 0;
}

bool RefusedUninstalls::TakeObjectDelete(const LiveObject& object, Time now) {
  if (Idle(now)) return false;
  for (Attempt& attempt : attempts_) {
    if (!attempt.objects_left.Erase(object.ref)) continue;
    just_refused_[object.uid] = object.resource_version;
    last_refused_ = now;
    attempt.delete_refused = true;
    attempt.last_request = now;
    return true;
  }
  return false;
}

bool RefusedUninstalls::TakeHookRequest(const Hook& hook, Time now) {
  const auto open = Unhindered(now);
  if (open == attempts_.end() || !hook.ServesDelete()) return false;
  // A failed pre-delete hook ends the uninstall. After a failed post-delete hook Helm still purges.
  if (hook.Serves("pre-delete")) {
    attempts_.erase(open);
  } else {
    open->last_request = now;
  }
  return true;
}

bool RefusedUninstalls::TakePurge(Time now) {
  const auto open = Unhindered(now);
  if (open == attempts_.end()) return false;
  attempts_.erase(open);
  return true;
}

bool RefusedUninstalls::TakeSupersede(Time now) {
  return !Idle(now) &&
         std::erase_if(attempts_, [](const Attempt& attempt) { return attempt.history_kept; }) > 0;
}

bool RefusedUninstalls::Idle(Time now) {
  if (now - last_refused_ > kTimeForRetry) just_refused_.clear();
  std::erase_if(attempts_, [&](const Attempt& attempt) {
    return now - attempt.last_request > kAttemptQuietPeriod ||
           (attempt.delete_refused && attempt.objects_left.empty());
  });
  return attempts_.empty();
}

std::vector<RefusedUninstalls::Attempt>::iterator RefusedUninstalls::Unhindered(Time now) {
  if (Idle(now)) return attempts_.end();
  return std::ranges::find_if(
      attempts_, [](const Attempt& attempt) { return !attempt.delete_refused && !attempt.history_kept; });
}

}  // namespace belay::core
