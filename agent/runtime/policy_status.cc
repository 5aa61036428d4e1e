#include "agent/runtime/policy_status.h"

#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/runtime/resources.h"

namespace belay::runtime {
namespace {

constexpr std::size_t kMaxListedInStatus = 100;
constexpr std::chrono::milliseconds kStatusDelay{300};

std::string SummaryOf(const PolicyReport& report) {
  if (report.faults.empty()) return report.releases.empty() ? "it matches no release" : "";
  const std::size_t more = report.faults.size() - 1;
  return ToString(report.faults.front()) + (more == 0 ? "" : fmt::format(" (and {} more)", more));
}

// For a merge patch, in which null removes a field.
json PolicyStatusOf(const Policy& policy, const PolicyReport& report) {
  const std::string summary = SummaryOf(report);
  json status = {{"observedGeneration", policy.generation},
                 {"state", report.HasMistake() ? "Invalid"
                           : summary.empty()   ? "Valid"
                                               : "Unmatched"},
                 {"message", summary.empty() ? json() : json(summary)},
                 {"matchedReleases", report.releases.size()},
                 {"releases", nullptr},
                 {"dataKinds", nullptr},
                 {"problems", nullptr}};
  for (std::size_t at = 0; at < std::min(report.releases.size(), kMaxListedInStatus); ++at)
    status["releases"].push_back(ToString(report.releases[at]));
  for (const GroupKind& kind : report.data_kinds)
    status["dataKinds"].push_back({{"group", kind.group}, {"kind", kind.kind}});
  for (std::size_t at = 0; at < std::min(report.faults.size(), kMaxListedInStatus); ++at) {
    const PolicyFault& fault = report.faults[at];
    status["problems"].push_back(
        {{"field", fault.field}, {"reason", ToString(fault.reason)}, {"message", ToString(fault)}});
  }
  return status;
}

}  // namespace

PolicyReport ReportOn(const Policy& policy, std::span<const core::Selectable> releases,
                      const Catalog& catalog) {
  static const Policy kShipped = WithDefaultPolicy({}).front();
  if (policy.name != kShipped.name) return core::CheckPolicy(policy, releases, catalog);
  std::set<std::string> shipped;
  for (std::size_t at = 0; at < policy.settings.data_kinds.size(); ++at) {
    if (kShipped.settings.default_data_kinds->contains(policy.settings.data_kinds[at]))
      shipped.insert(fmt::format("spec.dataKinds[{}]", at));
  }
  PolicyReport report = core::CheckPolicy(policy, releases, catalog);
  std::erase_if(report.faults, [&](const PolicyFault& fault) { return shipped.contains(fault.field); });
  return report;
}

PolicyStatusWriter::PolicyStatusWriter(kube::Client client, Inventory& inventory,
                                       kube::DiscoveryCache& discovery)
    : client_(std::move(client)),
      inventory_(inventory),
      discovery_(discovery),
      queue_([this](bool) { return Write(); }),
      subscription_(inventory.Subscribe([this](const ReleaseKey&) { queue_.Add(true, kStatusDelay); })) {
  queue_.Add(true);
}

bool PolicyStatusWriter::Write() {
  const auto policies = inventory_.policies();
  if (std::ranges::none_of(*policies, &Policy::IsStored)) return true;
  const auto catalog = discovery_.Get();
  std::vector<core::Selectable> releases = core::Selectables(*inventory_.AllKnown());
  if (basis_ == std::tie(policies, catalog, releases)) return true;

  std::erase_if(written_,
                [&](const auto& each) { return FindBy(*policies, &Policy::uid, each.first) == nullptr; });
  bool done = true;
  for (const Policy& policy : *policies) {
    if (!policy.IsStored()) continue;
    const PolicyReport report = ReportOn(policy, releases, *catalog);
    const json status = PolicyStatusOf(policy, report);
    if (written_[policy.uid] == DumpJson(status)) continue;
    const absl::Status patched = client_
                                     .MergePatch(Policies().Named(policy.name).Sub("status"),
                                                 {{"metadata", {{"uid", policy.uid}}}, {"status", status}})
                                     .status();
    if (absl::IsCancelled(patched)) return true;
    if (!patched.ok() && !absl::IsNotFound(patched))
      spdlog::warn("cannot write the status of ReleasePolicy {}: {}", policy.name, Message(patched));
    // Rights that were written by hand for an earlier belay lack this one, and trying again gains nothing.
    if (!patched.ok() && !absl::IsPermissionDenied(patched)) {
      done = false;
      continue;
    }
    if (report.HasMistake()) spdlog::warn("ReleasePolicy {}: {}", policy.name, SummaryOf(report));
    written_[policy.uid] = DumpJson(status);
  }
  basis_ = {done ? policies : nullptr, catalog, std::move(releases)};
  return done;
}

}  // namespace belay::runtime
