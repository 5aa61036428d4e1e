#include "agent/operations/apply/fingerprint.h"

#include <charconv>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/helm/manifest.h"

namespace belay::operations {
namespace {

// `place` is a digest, so that its length does not grow with the depth.
void AddFingerprints(const json& value, const std::string& place, Fingerprint& fingerprint) {
  if (value.is_structured()) {
    for (const auto& item : value.items())
      AddFingerprints(item.value(), Sha256Hex(place + item.key()), fingerprint);
    return;
  }
  const std::string digest = Sha256Hex(place + DumpJson(value));
  std::from_chars(digest.data(), digest.data() + 16, fingerprint.emplace_back(), 16);
}

}  // namespace

std::string ShapeOf(const Content& content) {
  std::map<std::string, int> counts;
  const auto count = [&](const ManifestObject& object) {
    ++counts[fmt::format("{}/{}/{}", object.ref.group, object.version, object.ref.kind)];
  };
  std::ranges::for_each(content.record.contents.objects, count);
  std::ranges::for_each(content.record.contents.hooks, count, &Hook::object);
  std::string shape;
  for (const auto& [kind, number] : counts) shape += fmt::format("{} {};", kind, number);
  return shape;
}

absl::StatusOr<Fingerprint> FingerprintOf(const Content& content) {
  Fingerprint fingerprint;
  for (const auto& [ref, object] : content.objects)
    AddFingerprints(object, Sha256Hex(ToString(ref)), fingerprint);
  for (const std::string& text : content.hooks) {
    BELAY_ASSIGN_OR_RETURN(const Objects hooks, ReadObjects(text, content.record.objects_ns()));
    for (const auto& [ref, hook] : hooks)
      AddFingerprints(hook, Sha256Hex("hook " + ToString(ref)), fingerprint);
  }
  std::ranges::sort(fingerprint);
  return fingerprint;
}

std::string DigestOfCommon(const Fingerprint& first, const Fingerprint& second) {
  Fingerprint common;
  std::ranges::set_intersection(first, second, std::back_inserter(common));
  Sha256 digest;
  for (const std::uint64_t field : common) digest.Update(fmt::format("{:016x}", field));
  return digest.FinishHex();
}

}  // namespace belay::operations
