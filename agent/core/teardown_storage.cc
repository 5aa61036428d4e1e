#include "agent/core/teardown_storage.h"

#include <absl/strings/ascii.h>

namespace belay::teardown {
namespace {

// As a whole name, such as in "--driver=NAME" or "/var/lib/kubelet/plugins/NAME/csi.sock".
bool Mentions(const std::vector<std::string>& settings, const std::string& name) {
  const auto continues = [](char c) { return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_'; };
  return std::ranges::any_of(settings, [&](const std::string& text) {
    for (std::size_t at = text.find(name); at != std::string::npos; at = text.find(name, at + 1)) {
      const std::size_t end = at + name.size();
      if ((at == 0 || !continues(text[at - 1])) && (end == text.size() || !continues(text[end]))) return true;
    }
    return false;
  });
}

// As Longhorn's and Rook's workloads do.
bool MadeAtRunTime(const StorageEvidence& evidence, const std::string& name,
                   const StorageEvidence::Driver& driver) {
  if (!evidence.may_create_drivers) return false;
  const auto wrote_it = [&](const std::string& workload) { return driver.managers.contains(workload); };
  return std::ranges::any_of(evidence.workloads, wrote_it) || Mentions(evidence.settings, name) ||
         (driver.created >= *evidence.may_create_drivers && Mentions(evidence.settings_beside, name));
}

}  // namespace

bool MayProvideStorage(const StorageEvidence& evidence) {
  return !evidence.provisioners.empty() || evidence.may_create_volumes || evidence.may_create_drivers ||
         std::ranges::any_of(std::views::values(evidence.drivers), &StorageEvidence::Driver::own);
}

bool Provides(const StorageEvidence& evidence, const std::string& driver) {
  if (driver.empty() || driver.starts_with("kubernetes.io/")) return false;
  const StorageEvidence::Driver* registered = FindOrNull(evidence.drivers, driver);
  if (registered != nullptr && (registered->own || registered->foreign)) return registered->own;
  if (evidence.workloads.empty()) return false;
  if (registered != nullptr && MadeAtRunTime(evidence, driver, *registered)) return true;
  // Any chart may ship a class for someone else's driver, and a backup tool creates volumes. It takes two
  // signs.
  const bool has_class = evidence.provisioners.contains(driver);
  if (Mentions(evidence.settings, driver)) return has_class || evidence.may_create_volumes;
  return has_class && evidence.may_create_volumes && registered == nullptr;
}

}  // namespace belay::teardown
