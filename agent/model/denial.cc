#include "agent/model/denial.h"

namespace belay {
namespace {

std::string OwnerOf(const Denial& denial) {
  return denial.source ? ToString(*denial.source) : "release " + ToString(denial.release);
}

std::string NameObjects(const Denial& denial) {
  std::vector<std::string> names;
  for (const auto& [ref, instances] : denial.objects) {
    names.push_back(ToString(ref));
    if (instances) names.back() += fmt::format(" ({} instance{})", *instances, *instances == 1 ? "" : "s");
  }
  return fmt::to_string(fmt::join(names, ", "));
}

std::string Grounds(const Denial& denial) {
  using enum Denial::Reason;
  const std::string target = fmt::format("{} -n {}", denial.release.name, denial.release.ns);
  const std::string remedy = ". To allow it, run: " + PermitCommand(denial.release);
  switch (denial.reason) {
    case kHeldOff:
      return "it tears the release down itself. To follow that, run: belay history " + target;
    case kOutOfOrder:
      return fmt::format(
          "it is removing the objects of {} in order. To see how far it is, run: belay status {}",
          OwnerOf(denial), target);
    case kDropsData:
      return fmt::format("it would delete {}. To keep an object, annotate it helm.sh/resource-policy=keep{}",
                         NameObjects(denial), remedy);
    case kIsData:
      return "it is data of " + OwnerOf(denial) + remedy;
    case kHoldsData:
      return "it holds data of " + OwnerOf(denial) + remedy;
    default:
      return fmt::format("it is {} and nobody has permitted its removal{}", denial.level, remedy);
  }
}

}  // namespace

std::string ActionOf(const Denial& denial) {
  using enum Denial::Reason;
  switch (denial.reason) {
    case kUninstall:
    case kHeldOff:
      return "uninstall " + OwnerOf(denial);
    case kDropsData:
      return "store a new revision of " + OwnerOf(denial);
    case kCascade:
      return "remove what belongs to " + OwnerOf(denial);
    case kOutOfOrder:
      return "delete this yet";
    default:
      return "delete " + NameObjects(denial);
  }
}

std::string ToString(const Denial& denial) {
  return fmt::format(
      "belay {}refused to {}: {}{}", denial.audited ? "is not enforcing, and would have " : "",
      ActionOf(denial), Grounds(denial),
      denial.journal_failing ? " (no permit counts until belay's journal can be written again)" : "");
}

std::string PermitCommand(const ReleaseKey& key) {
  return fmt::format("belay permit {} -n {} --for 10m", key.name, key.ns);
}

}  // namespace belay
