#include "agent/model/denial.h"
#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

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

// Some kinds allow any character in a name, and people paste these commands into a shell.
std::string ShellWord(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("./:_-").find(c) != std::string_view::npos;
  };
  return std::ranges::all_of(text, is_plain) ? text
                                             : "'" + absl::StrReplaceAll(text, {{"'", R"('\'')"}}) + "'";
}

std::string KeepAdvice(const Denial& denial) {
  const std::string command = KeepCommand(denial);
  return command.empty() ? ". To keep it, do nothing"
                         : ". To keep it and let the rest go on, run: " + command;
}

// A permit for the whole release would also allow its uninstall, which nobody has asked for.
std::string ObjectPermitAdvice(const Denial& denial) {
  const std::string kept = denial.kept.empty() ? "" : " and the kept " + NameSome(denial.kept);
  std::string advice =
      fmt::format(". To delete it, with its data{}, run: {}", kept, PermitCommand(denial.release));
  std::vector<ObjectRef> refs = Transformed(denial.objects, &Denial::Object::ref);
  Append(refs, denial.kept);
  for (const ObjectRef& ref : refs) {
    const bool elsewhere = !ref.ns.empty() && ref.ns != denial.release.ns;
    advice += " --object " + ShellWord(ref.kind + "/" + (elsewhere ? ref.ns + "/" : "") + ref.name);
  }
  return advice;
}

std::string Grounds(const Denial& denial) {
  using enum Denial::Reason;
  const std::string target = fmt::format("{} -n {}", denial.release.name, denial.release.ns);
  const std::string kept = denial.kept.empty() ? "it" : NameSome(denial.kept) + ", which it would take along";
  switch (denial.reason) {
    case kHeldOff:
      return "it tears the release down itself. To follow that, run: belay history " + target;
    case kOutOfOrder:
      return fmt::format(
          "it is removing the objects of {} in order. To see how far it is, run: belay status {}",
          OwnerOf(denial), target);
    case kAdopted:
      return fmt::format("it now belongs to release {}. It stays, and {} goes on without it",
                         denial.owner.value_or(ReleaseKey()), OwnerOf(denial));
    case kKept:
      return fmt::format("helm.sh/resource-policy=keep protects {}. It stays, and {} goes on without it",
                         kept, OwnerOf(denial));
    case kDropsData:
      return "it would delete " + NameObjects(denial) + KeepAdvice(denial) + ObjectPermitAdvice(denial);
    case kRecyclesData:
      return fmt::format(
          "Helm would delete its hook {} in order to create it anew. To keep it, have the chart render it "
          "only at the first install: helm.sh/hook: pre-install, and no other event. If an earlier install "
          "left it, take that one back with `belay recover`, and upgrade{}",
          NameObjects(denial), ObjectPermitAdvice(denial));
    case kMarkedKeep:
      return fmt::format(
          "helm.sh/resource-policy=keep protects {}, even from a permit for the whole of {}{}{}", kept,
          OwnerOf(denial), KeepAdvice(denial), ObjectPermitAdvice(denial));
    case kStillNeeded:
      return fmt::format(
          "{} still needs it{}. To see that release, which must go first, run: belay status {}",
          OwnerOf(denial), KeepAdvice(denial), target);
    case kInstallsOver:
      return "it is deployed, and an install would make its generated passwords anew. Upgrade it instead";
    case kIsData:
      return "it is data of " + OwnerOf(denial) + KeepAdvice(denial) + ObjectPermitAdvice(denial);
    case kHoldsData:
      return "it holds data of " + OwnerOf(denial) + KeepAdvice(denial) + ObjectPermitAdvice(denial);
    default:
      return fmt::format(
          "it is {} and nobody has permitted its removal. To end the release and keep its objects, run: "
          "belay let-go {}. {}To remove it, with its data, run: {}",
          denial.level, target,
          denial.keep_label.empty() ? "To hand them to another release, add --to NEW. " : "",
          PermitCommand(denial.release));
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
    case kRecyclesData:
      return "store a new revision of " + OwnerOf(denial);
    case kInstallsOver:
      return "install over " + OwnerOf(denial);
    case kCascade:
      return "remove what belongs to " + OwnerOf(denial);
    case kOutOfOrder:
      return "delete this yet";
    default:
      return "delete " + NameObjects(denial);
  }
}

std::string GroundsOf(const Denial& denial) {
  return Grounds(denial) +
         (denial.journal_failing ? " (no permit counts until belay's journal can be written again)" : "");
}

std::string ToString(const Denial& denial) {
  return fmt::format("belay {}refused to {}: {}", denial.audited ? "is not enforcing, and would have " : "",
                     ActionOf(denial), GroundsOf(denial));
}

std::string KeepCommand(const Denial& denial) {
  using enum Denial::Reason;
  const bool by_label = !denial.keep_label.empty();
  const std::string& engines_mark = by_label ? denial.keep_label : denial.keep_annotation;
  const bool helps = denial.reason == kDropsData || denial.reason == kIsData || denial.reason == kHoldsData ||
                     denial.reason == kStillNeeded || (denial.reason == kMarkedKeep && !engines_mark.empty());
  // A volume goes with its claim, whatever its own marks.
  if (!helps || (denial.reason == kIsData && IsVolume(denial.objects.front().ref) && !by_label)) return "";
  const auto mark = [&](const Denial::Object& object) {
    const ObjectRef& ref = object.ref;
    return fmt::format(
        "kubectl {} {} {}{} {}", by_label ? "label" : "annotate",
        ShellWord(absl::AsciiStrToLower(ref.kind) + (ref.group.empty() ? "" : "." + ref.group)),
        ShellWord(ref.name), ref.ns.empty() ? "" : " -n " + ShellWord(ref.ns),
        engines_mark.empty() ? "helm.sh/resource-policy=keep" : engines_mark + " --overwrite");
  };
  return fmt::to_string(fmt::join(Transformed(denial.objects, mark), " && "));
}

std::string PermitCommand(const ReleaseKey& key) {
  return fmt::format("belay permit {} -n {} --for 10m", key.name, key.ns);
}

}  // namespace belay
