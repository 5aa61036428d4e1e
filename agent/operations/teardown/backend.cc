#include "agent/operations/teardown/backend.h"

#include "agent/base/status.h"
#include "agent/base/time.h"

namespace belay::teardown {

TeardownBackend::TeardownBackend(const Deletion& deletion)
    : deletion_(deletion),
      context_(deletion.context),
      caller_(deletion.caller),
      snapshot_(deletion.snapshot),
      release_(*snapshot_.release),
      key_(release_.key),
      version_(core::VersionOf(release_)),
      confirmed_(Seconds(Number(deletion.checkpoint, "/confirmed", Now().time_since_epoch().count()))) {}

absl::StatusOr<std::shared_ptr<const Release>> TeardownBackend::Confirm() const {
  BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
  std::shared_ptr<const Release> release = context_.inventory.Known(key_);
  if (core::VersionOf(*release) == version_) return release;
  return operations::Refusal(v1::REASON_PLAN_CHANGED,
                             "someone has installed or upgraded the release meanwhile");
}

absl::Status TeardownBackend::Trace(std::vector<Sighting> objects) const {
  if (objects.empty()) return absl::OkStatus();
  return operations::Decide(context_, key_, core::decision::Trace{version_, std::move(objects)});
}

absl::Status TeardownBackend::Authorize(const std::vector<Sighting>& confirmed) const {
  core::decision::Authorize authorize{.version = version_, .who = caller_.name, .objects = confirmed};
  if (caller_.automatic) {
    authorize.engine = context_.inventory.GetWithFreshIntent(key_).desired;
  } else {
    authorize.authority = {Authority::Kind::kConfirmedPlan, deletion_.spec.reason()};
    authorize.confirmed = confirmed_;
  }
  BELAY_RETURN_IF_ERROR(operations::Decide(context_, key_, std::move(authorize)));
  return context_.in_agent() ? context_.settle_guard() : absl::OkStatus();
}

absl::Status TeardownBackend::EndRemoval() const {
  return operations::Decide(context_, key_,
                            core::decision::EndRemoval{"the teardown stopped before its first removal"});
}

}  // namespace belay::teardown
