#include "agent/operations/teardown/helm_backend.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/chores.h"
#include "agent/core/consent.h"
#include "agent/core/history.h"
#include "agent/kube/object.h"
#include "agent/operations/permit.h"
#include "agent/operations/records.h"
#include "agent/operations/teardown/composition.h"

namespace belay::teardown {
namespace {

using nlohmann::json;

constexpr std::size_t kMaxReasonBytes = 1000;

static_assert(kRunningHooks.starts_with(core::kTeardownDescription) &&
              kRemovingObjects.starts_with(core::kTeardownDescription));

}  // namespace

HelmBackend::HelmBackend(operations::Context& context, const operations::Caller& caller,
                         operations::Execution& execution, ReleaseKey key, std::string reason,
                         Seconds timeout, const json& checkpoint)
    : context_(context),
      caller_(caller),
      execution_(execution),
      key_(std::move(key)),
      reason_(std::move(reason)),
      timeout_(timeout) {
  const ReleaseSnapshot snapshot = context_.inventory.Get(key_);
  version_ = core::VersionOf(*snapshot.release);
  const Revision* newest = snapshot.release->Newest();
  had_removal_ = core::RemovalHolds(snapshot);
  if (!checkpoint.is_null()) {
    status_ = ParseHelmStatus(kube::Text(checkpoint, "/status"));
    description_ = kube::Text(checkpoint, "/description");
    had_removal_ = kube::Flag(checkpoint, "/hadRemoval");
  } else if (newest != nullptr && newest->record.description == kRunningHooks) {
    // An earlier belay died there, and left no checkpoint that this one can see.
    status_ = newest->before_uninstall == HelmStatus::kDeployed ? HelmStatus::kDeployed : HelmStatus::kFailed;
    description_ = "Deletion by belay called off";
    had_removal_ = false;
  } else if (newest != nullptr) {
    status_ = newest->record.status;
    description_ = newest->record.description;
  }
}

absl::Status HelmBackend::Save(json progress) {
  return execution_.Checkpoint({{"version", version_},
                                {"status", ToString(status_)},
                                {"description", description_},
                                {"hadRemoval", had_removal_},
                                {"progress", std::move(progress)}});
}

absl::StatusOr<std::shared_ptr<const Release>> HelmBackend::Fresh() const {
  BELAY_RETURN_IF_ERROR(context_.inventory.Refresh(key_));
  std::shared_ptr<const Release> release = Known();
  if (core::VersionOf(*release) == version_) return release;
  return operations::Refusal(v1::REASON_PLAN_CHANGED,
                             "someone has installed or upgraded the release meanwhile");
}

absl::Status HelmBackend::SetStatus(HelmStatus status, std::string_view description) const {
  BELAY_ASSIGN_OR_RETURN(const std::shared_ptr<const Release> release, Fresh());
  const Revision* newest = release->Newest();
  if (newest == nullptr || newest->record.status == HelmStatus::kUninstalled ||
      (newest->record.status == status && newest->record.description == description)) {
    return absl::OkStatus();
  }
  BELAY_RETURN_IF_ERROR(
      WithContext(operations::SetRecordStatus(caller_.client, newest->record, status, description),
                  "cannot update Helm's record"));
  return context_.inventory.Refresh(key_);
}

absl::Status HelmBackend::Open() {
  BELAY_ASSIGN_OR_RETURN(const std::shared_ptr<const Release> release, Fresh());
  if (!context_.in_agent()) BELAY_RETURN_IF_ERROR(LiftGuardWithoutAgent(*release));
  BELAY_RETURN_IF_ERROR(Authorise());
  return context_.in_agent() ? context_.settle_guard() : absl::OkStatus();
}

// The status keeps upgrades out, as it does during Helm's own uninstall.
absl::Status HelmBackend::BeginHooks() {
  return IsUninstall(status_) ? absl::OkStatus() : SetStatus(HelmStatus::kUninstalling, kRunningHooks);
}

absl::Status HelmBackend::Authorise() {
  const ReleaseSnapshot snapshot =
      caller_.automatic ? context_.inventory.GetWithFreshIntent(key_) : context_.inventory.Get(key_);
  Removal removal{.authority = reason_.empty() ? "belay delete" : "belay delete: " + reason_,
                  .who = caller_.name,
                  .covers_data = true};
  if (caller_.automatic) {
    if (core::RemovalHolds(snapshot)) return absl::OkStatus();
    const std::optional<core::Consent> consent = core::UninstallConsent(snapshot);
    if (!consent) return operations::Refusal(v1::REASON_DATA_AT_RISK, "nobody has permitted its removal");
    removal.authority = consent->authority;
    removal.covers_data = consent->by_person;
  }
  const Revision* newest = snapshot.release->Newest();
  if (!snapshot.release->removal || (newest != nullptr && !IsUninstall(newest->record.status))) {
    return context_.inventory.BeginRemoval(key_, std::move(removal));
  }
  // The removal under way keeps its time, which bounds what it covers, and what it has traced.
  return context_.inventory.releases().Decide(key_, [&](Release& release, journal::Change& change) {
    if (release.removal) release.removal->covers_data = true;
    change.events.push_back({.time = Now(),
                             .release = key_,
                             .kind = std::string(event_kind::kRemoval),
                             .who = removal.who,
                             .what = "removal taken further",
                             .why = removal.authority});
    return absl::OkStatus();
  });
}

// The permit lifts the admission policy, and tells an agent that comes back that the removal was asked for.
absl::Status HelmBackend::LiftGuardWithoutAgent(const Release& release) {
  lifted_ = admission::ReadEntries(caller_.client, key_);
  const absl::StatusOr<Permit> permit =
      operations::Grant(context_, caller_,
                        {.release = key_,
                         .reason = "belay delete " + reason_.substr(0, kMaxReasonBytes),
                         .expires = Now() + timeout_});
  if (permit.ok()) permit_ = *permit;
  // With no admission policy in its way a teardown needs no permit, and whether there is one may not be the
  // caller's to see.
  const bool guarded = release.level == Level::kProtected && release.HasRecords() && !lifted_.empty();
  return guarded ? permit.status() : absl::OkStatus();
}

absl::Status HelmBackend::RestoreGuardWithoutAgent() const {
  if (permit_.name.empty()) return absl::OkStatus();
  absl::Status status =
      caller_.client
          .MergePatch(runtime::Permits(key_.ns).Named(permit_.name).Sub("status"),
                      {{"status", {{"usedAt", FormatTime(Now())}, {"usedFor", "uninstall"}}}})
          .status();
  status.Update(admission::RestoreEntries(caller_.client, key_, lifted_));
  return status;
}

absl::Status HelmBackend::CallOff() {
  absl::Status status = IsUninstall(status_) ? absl::OkStatus() : SetStatus(status_, description_);
  if (!had_removal_)
    status.Update(context_.inventory.EndRemoval(key_, "the teardown stopped before its first removal"));
  status.Update(context_.in_agent() ? context_.settle_guard() : RestoreGuardWithoutAgent());
  return status;
}

absl::Status HelmBackend::BeginRemovals() { return SetStatus(HelmStatus::kUninstalling, kRemovingObjects); }

absl::Status HelmBackend::EndHooks() {
  return SetStatus(HelmStatus::kUninstalled, "Uninstallation complete");
}

absl::Status HelmBackend::Close() {
  BELAY_ASSIGN_OR_RETURN(const std::shared_ptr<const Release> release, Fresh());
  if (!release->HasRecords()) return absl::OkStatus();
  execution_.Say("delete Helm's records");
  // Oldest first, so that an interruption leaves the one that says how far the teardown got.
  for (const Revision& revision : release->revisions) {
    if (!core::HasSecret(revision)) continue;
    BELAY_RETURN_IF_ERROR(operations::DeleteRecord(caller_.client, revision.record));
  }
  return context_.inventory.Refresh(key_);
}

absl::Status HelmBackend::Trace(const std::vector<Sighting>& objects) {
  if (objects.empty()) return absl::OkStatus();
  return context_.inventory.releases().Decide(key_, [&](Release& release, journal::Change&) {
    if (!release.removal) return absl::AbortedError("someone has called the removal off");
    std::vector<Sighting>& traced = release.removal->traced;
    for (const Sighting& object : objects) {
      if (std::ranges::find(traced, object) == traced.end()) traced.push_back(object);
    }
    return absl::OkStatus();
  });
}

std::vector<Part> HelmBackend::Discoveries() const { return JournaledParts(*Known()); }

}  // namespace belay::teardown
