#include "agent/admission/parameter.h"

#include <absl/strings/str_split.h>

#include "agent/admission/setup.h"
#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/kube/conflict.h"
#include "agent/kube/object.h"

namespace belay::admission {
namespace {

using namespace std::chrono_literals;

// policy.yaml refuses a write that has the key without the annotation.
constexpr const char* kFormatKey = "format-2";
constexpr const char* kFormatAnnotation = "belay.dev/format";
constexpr std::size_t kMaxFormat1Bytes = 1100 << 10;
constexpr std::size_t kBytesAroundKey = 8;
constexpr int kMaxProbes = 250;

std::string Format1Suffix(const ReleaseKey& key) { return fmt::format("_{}_{}", key.ns, key.name); }

Format1Keys KeysOf(const json& secret) {
  Format1Keys keys;
  for (const auto& item : At(secret, "/data").items()) keys.insert(item.key());
  keys.erase(kFormatKey);
  return keys;
}

ReleaseEntries EntriesOf(const json& secret, const ReleaseKey& key) {
  ReleaseEntries own{core::Decode(TextMap(secret, "/metadata/annotations"))[key], KeysOf(secret)};
  std::erase_if(own.keys, [&](const std::string& each) { return !each.ends_with(Format1Suffix(key)); });
  return own;
}

// The Secret keeps the formats that it has.
absl::StatusOr<json> Edited(const json& secret, const ReleaseKey& key, const ReleaseEntries& own) {
  Format1Keys keys = KeysOf(secret);
  const bool format_2 = !kube::Annotation(secret, kFormatAnnotation).empty();
  if (!format_2 || !keys.empty()) {
    std::erase_if(keys, [&](const std::string& each) { return each.ends_with(Format1Suffix(key)); });
    keys.insert(own.keys.begin(), own.keys.end());
  }
  core::PolicyEntries entries = core::Decode(TextMap(secret, "/metadata/annotations"));
  entries[key] = own.entries;
  std::map<ReleaseKey, int> left_out;
  json edited = ParameterSecret(core::Encode(entries, core::kMaxParameterBytes, left_out), keys,
                                At(secret, "/metadata/ownerReferences"));
  // With no agent, no webhook stands in for what would be left out.
  if (!left_out.empty()) return ResourceExhausted("its parameter is full until the agent is back");
  edited["metadata"]["resourceVersion"] = Text(secret, "/metadata/resourceVersion");
  if (!format_2) {
    edited["metadata"].erase("annotations");
    edited["data"].erase(kFormatKey);
  }
  return edited;
}

absl::Status EditEntries(const kube::Client& client, const ReleaseKey& key,
                         const std::function<void(ReleaseEntries&)>& edit) {
  absl::StatusOr<json> written;
  absl::Status status = kube::RetryOnConflict([&]() -> absl::Status {
    const absl::StatusOr<json> current = client.Get(kParameterTarget);
    if (absl::IsNotFound(current.status())) return absl::OkStatus();
    BELAY_RETURN_IF_ERROR(current.status());
    ReleaseEntries own = EntriesOf(*current, key);
    edit(own);
    BELAY_ASSIGN_OR_RETURN(const json edited, Edited(*current, key, own));
    written = client.Update(kParameterTarget, edited);
    return written.status();
  });
  // With no parameter, nothing was written.
  if (!status.ok() || !written.ok()) return status;
  // The API server has no way to watch its own cache of the parameter.
  for (int probe = 0; probe < kMaxProbes; ++probe) {
    BELAY_RETURN_IF_ERROR(written.status());
    const absl::StatusOr<std::optional<std::string>> version = ProbePolicy(client);
    // A permit needs no right to the probe. The cache usually follows within milliseconds.
    if (absl::IsPermissionDenied(version.status())) {
      Pause(1s);
      return absl::OkStatus();
    }
    BELAY_RETURN_IF_ERROR(version.status());
    if (!*version || (*version)->ends_with("-" + Text(*written, "/metadata/resourceVersion")))
      return absl::OkStatus();
    Pause(20ms);
    written = client.GetMetadata(kParameterTarget);
  }
  return absl::DeadlineExceededError("the admission policy has not taken up its new parameter");
}

}  // namespace

json ParameterSecret(const core::PolicyParameter& parameter, const Format1Keys& keys,
                     const json& owner_references) {
  json secret = Skeleton(kParameterTarget, "Secret");
  json& metadata = secret["metadata"];
  metadata["ownerReferences"] = owner_references;
  metadata["annotations"] = parameter;
  metadata["annotations"][kFormatAnnotation] = "2";
  // The API server would parse what field management stores at each request.
  metadata["managedFields"] = json::array({json::object()});
  secret["data"][kFormatKey] = "";
  for (const std::string& key : keys) secret["data"][key] = "";
  return secret;
}

Format1Keys Format1KeysToKeep(const json& secret) {
  const Format1Keys all = KeysOf(secret);
  std::map<std::string, std::size_t> shares;
  std::multimap<std::size_t, std::string> order;
  // Backwards, records, hooks and namespaces come before data.
  for (auto key = all.rbegin(); key != all.rend(); ++key) {
    const std::vector<std::string> parts = absl::StrSplit(*key, '_');
    if (parts.size() > 2) order.emplace(shares[parts[parts.size() - 2]] += key->size(), *key);
  }
  Format1Keys kept;
  std::size_t bytes = 0;
  for (const auto& [share, key] : order) {
    bytes += key.size() + kBytesAroundKey;
    if (bytes <= kMaxFormat1Bytes) kept.insert(key);
  }
  return kept;
}

ReleaseEntries ReadEntries(const kube::Client& client, const ReleaseKey& key) {
  return EntriesOf(client.Get(kParameterTarget).value_or(json()), key);
}

absl::Status LiftPolicy(const kube::Client& client, const Permit& permit,
                        const std::vector<LiveObject>& objects) {
  const ReleaseKey& key = permit.release;
  return EditEntries(client, key, [&](ReleaseEntries& own) {
    const core::PolicyEntry allow = core::AllowEntry(key, permit.created);
    if (permit.objects.empty()) {
      std::erase_if(own.entries, [](const auto& entry) { return entry.rule != core::PolicyRule::kStoredIn; });
      own.entries.insert(own.entries.begin(), allow);
      own.keys = {"allow_" + allow.subject + Format1Suffix(key)};
    }
    for (const LiveObject& object : objects) {
      own.entries.push_back({core::PolicyRule::kPass, core::PlaceOf(object.ref), object.uid});
      own.keys.insert("pass_" + object.uid + Format1Suffix(key));
    }
  });
}

absl::Status RestoreEntries(const kube::Client& client, const ReleaseKey& key, const ReleaseEntries& saved) {
  return EditEntries(client, key, [&](ReleaseEntries& own) { own = saved; });
}

}  // namespace belay::admission
