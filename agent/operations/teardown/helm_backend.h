// Keeps Helm's records, the journal and the guard in step with a teardown.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "agent/admission/parameter.h"
#include "agent/operations/teardown/executor.h"

namespace belay::teardown {

class HelmBackend final : public TeardownBackend {
 public:
  // `checkpoint` is null, or the operation's last one.
  HelmBackend(operations::Context& context, const operations::Caller& caller,
              operations::Execution& execution, ReleaseKey key, std::string reason, Seconds timeout,
              const nlohmann::json& checkpoint);

  absl::Status Open() override;
  absl::Status BeginHooks() override;
  absl::Status Confirm() const override { return Fresh().status(); }
  absl::Status CallOff() override;
  absl::Status BeginRemovals() override;
  absl::Status EndHooks() override;
  absl::Status Close() override;
  absl::Status Trace(const std::vector<Sighting>& objects) override;
  std::vector<Part> Discoveries() const override;
  absl::Status Save(nlohmann::json progress) override;

 private:
  std::shared_ptr<const Release> Known() const { return context_.inventory.releases().Get(key_); }
  absl::StatusOr<std::shared_ptr<const Release>> Fresh() const;
  absl::Status Authorise();
  absl::Status LiftGuardWithoutAgent(const Release& release);
  absl::Status RestoreGuardWithoutAgent() const;
  // Does nothing when there is no record, or it is uninstalled.
  absl::Status SetStatus(HelmStatus status, std::string_view description) const;

  operations::Context& context_;
  const operations::Caller& caller_;
  operations::Execution& execution_;
  const ReleaseKey key_;
  const std::string reason_;
  const Seconds timeout_;
  std::string version_;  // As in core::VersionOf.
  // What the record said before. kUninstalling when someone else's uninstall had begun.
  HelmStatus status_ = HelmStatus::kUninstalling;
  std::string description_;
  bool had_removal_ = false;
  Permit permit_;
  admission::ReleaseEntries lifted_;
};

}  // namespace belay::teardown
