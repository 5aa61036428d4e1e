#include "tests/simulation/agent/admission_policy.h"

#include <string>

namespace belay::simulation {
namespace {

std::array<std::string, kPartCount> EntriesByPart() {
  std::array<std::string, kPartCount> entries;
  for (int part = 0; part < kPartCount; ++part) {
    const ObjectRef& ref = RefOf(static_cast<Part>(part));
    entries.at(part) =
        (IsJob(ref) ? "hook_" : "data_") + ref.kind + "_" + ref.ns + "_" + ref.name + "_prod_shop";
  }
  return entries;
}

}  // namespace

AdmissionPolicy::AdmissionPolicy(const core::PolicyEntries& entries) {
  static const std::array<std::string, kPartCount> kEntryOf = EntriesByPart();
  constexpr std::string_view kAllow = "allow_";
  for (const std::string& entry : entries) {
    if (entry == "release_prod_shop") guards_records_ = true;
    if (entry.starts_with(kAllow)) allowed_until_ = Time(Seconds(std::stoll(entry.substr(kAllow.size()))));
    if (entry == "tracked_shop_prod_shop") named_.set(kWipeJob).set(kNotifyJob);
    for (int part = 0; part < kPartCount; ++part) {
      if (entry == kEntryOf.at(part)) named_.set(part);
    }
  }
}

bool AdmissionPolicy::RefusesDelete(const Cluster& cluster, Part part) const {
  const Object& object = cluster.objects.at(part);
  if (object.terminating || object.allow_delete || IsHook(part)) return false;
  const bool marked_data = IsData(part) && !cluster.tracked && allowed_until_ < object.created;
  return marked_data || named_[part];
}

}  // namespace belay::simulation
