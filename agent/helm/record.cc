#include "agent/helm/record.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/time/time.h>

#include <charconv>

#include "agent/base/crypto.h"
#include "agent/base/json.h"
#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/helm/manifest.h"
#include "agent/helm/payload.h"
#include "agent/model/containers.h"

namespace belay::helm {
namespace {

constexpr std::size_t kMaxHookWords = 32;  // Helm knows nine events and three delete policies.
constexpr std::size_t kMaxHookWordBytes = 32;

absl::StatusOr<std::vector<std::string>> HookWords(const JsonValue& array) {
  std::vector<std::string> words;
  for (const JsonValue& element : array.children) {
    std::string word = Truncate(element.text, kMaxHookWordBytes);
    if (!Contains(words, word)) words.push_back(std::move(word));
    if (words.size() > kMaxHookWords)
      return InvalidArgument("a hook has more than {} events or policies", kMaxHookWords);
  }
  return words;
}

int Weight(const JsonValue& hook) {
  const std::string_view digits = hook["weight"].raw;
  int weight = 0;
  if (std::from_chars(digits.begin(), digits.end(), weight).ec != std::errc::result_out_of_range)
    return weight;
  return digits.starts_with('-') ? std::numeric_limits<int>::min() : std::numeric_limits<int>::max();
}

absl::StatusOr<std::vector<const JsonValue*>> HooksInOrder(const JsonValue& root) {
  const std::vector<JsonValue>& stored = root["hooks"].children;
  if (stored.size() > kMaxObjects) return InvalidArgument("the record has more than {} hooks", kMaxObjects);
  std::multimap<std::pair<int, std::string_view>, const JsonValue*> sorted;
  for (const JsonValue& hook : stored) sorted.emplace(std::pair(Weight(hook), hook["name"].text), &hook);
  const auto hooks = sorted | std::views::values;
  return std::vector(hooks.begin(), hooks.end());
}

std::string GenerateName(std::string_view manifest, const ManifestObject& unnamed) {
  for (const json& object : DocumentToJson(manifest).value_or(std::vector<json>())) {
    if (Text(object, "/kind") == unnamed.ref.kind && Text(object, "/metadata/name").empty())
      return Truncate(Text(object, "/metadata/generateName"), kMaxNameBytes);
  }
  return "";
}

// A hook whose manifest is a list gives one Hook for each item.
absl::Status AddHook(const JsonValue& stored, std::string_view ns, YamlBudget& budget,
                     std::vector<Hook>& hooks) {
  const auto objects = IndexObjects(stored["manifest"].text, ns, budget);
  BELAY_RETURN_IF_ERROR(WithContext(objects.status(), "a hook's manifest"));
  Hook hook{.weight = Weight(stored), .phase = Truncate(stored["last_run"]["phase"].text, kMaxHookWordBytes)};
  BELAY_ASSIGN_OR_RETURN(hook.events, HookWords(stored["events"]));
  BELAY_ASSIGN_OR_RETURN(hook.delete_policies, HookWords(stored["delete_policies"]));
  for (bool has_prefix = false; const ManifestObject& object : *objects) {
    hook.object = object;
    // Once, however long the list.
    if (IsUnnamed(object) && !std::exchange(has_prefix, true))
      hook.generate_name = GenerateName(stored["manifest"].text, object);
    hooks.push_back(hook);
  }
  return absl::OkStatus();
}

bool IsCrdFile(std::string_view path) {
  if (!path.starts_with("crds/")) return false;
  const std::string lower = absl::AsciiStrToLower(std::string(path));
  return lower.ends_with(".yaml") || lower.ends_with(".yml") || lower.ends_with(".json");
}

absl::StatusOr<Contents> ReadContents(const JsonValue& root, const std::vector<const JsonValue*>& hooks) {
  const std::string_view ns = root["namespace"].text;
  YamlBudget budget;
  Contents contents;
  auto objects = IndexObjects(root["manifest"].text, ns, budget, Schemas::kSkip);
  BELAY_RETURN_IF_ERROR(WithContext(objects.status(), "the manifest"));
  contents.objects = *std::move(objects);
  for (const JsonValue* hook : hooks) {
    BELAY_RETURN_IF_ERROR(AddHook(*hook, ns, budget, contents.hooks));
  }
  // Helm does not store subcharts in a record, so their crds/ folders are not here.
  for (const JsonValue& file : root["chart"]["files"].children) {
    if (!IsCrdFile(file["name"].text)) continue;
    const std::string_view data = file["data"].text;
    std::string bytes;
    if (!absl::Base64Unescape({data.data(), data.size()}, &bytes))
      return InvalidArgument("a file under crds/ is not base64");
    const auto crds = IndexObjects(ToUtf8(std::move(bytes)), ns, budget, Schemas::kSkip);
    if (budget.exceeded) return WithContext(crds.status(), "a file under crds/");
    // An upgrade never reads these files, so a sound record can hold one that is not YAML.
    if (crds.ok()) Append(contents.crds, *crds);
  }
  std::erase_if(contents.objects, IsUnnamed);
  std::erase_if(contents.crds, IsUnnamed);
  return contents;
}

std::string Digest(const JsonValue& root, const std::vector<const JsonValue*>& hooks) {
  Sha256 hash;
  const auto add = [&](const JsonValue& holder) {
    const std::string_view manifest = holder["manifest"].text;
    hash.Update(fmt::format("{}:", manifest.size()));
    hash.Update(manifest);
  };
  add(root);
  for (const JsonValue* hook : hooks) add(*hook);
  return hash.FinishHex();
}

absl::StatusOr<std::string> Incarnation(std::string_view first_deployed) {
  if (first_deployed.empty()) return "";
  absl::Time time;
  if (!ParseTime(first_deployed) ||
      !absl::ParseTime(absl::RFC3339_full, std::string(first_deployed), &time, nullptr)) {
    return InvalidArgument("the record's first_deployed is not a time");
  }
  return absl::FormatTime("%E4Y-%m-%dT%H:%M:%E9SZ", time, absl::UTCTimeZone());
}

// Helm sets this label on each update.
Time ModifiedAt(const Secret& secret) {
  std::uint32_t seconds = 0;
  if (const std::string* label = FindOrNull(secret.labels, "modifiedAt"))
    std::from_chars(label->data(), label->data() + label->size(), seconds);
  return Time(Seconds(seconds));
}

std::size_t StoredBytes(const Secret& secret) {
  std::size_t bytes = (secret.payload.size() + 2) / 3 * 4;
  for (const auto& [key, base64] : secret.other_data) bytes += (base64.find_last_not_of('=') + 1) * 3 / 4;
  return bytes;
}

}  // namespace

absl::StatusOr<Record> DecodeRecord(const Secret& secret) {
  BELAY_ASSIGN_OR_RETURN(const JsonDocument document, OpenPayload(secret));
  const JsonValue& root = document.root;
  const JsonValue& info = root["info"];
  const JsonValue& chart = root["chart"]["metadata"];
  Record record{.release = {secret.ns, std::string(root["name"].text)},
                .revision = ParseRecordName(secret.name).value_or(RecordId{}).revision,
                .status = ParseHelmStatus(info["status"].text),
                .description = Truncate(info["description"].text, kMaxDescriptionBytes),
                .chart = Truncate(chart["name"].text, kMaxNameBytes),
                .chart_version = Truncate(chart["version"].text, kMaxNameBytes),
                .app_version = Truncate(chart["appVersion"].text, kMaxNameBytes),
                .deployed_at = ParseTime(info["last_deployed"].text).value_or(Time{}),
                .uid = secret.uid,
                .resource_version = secret.resource_version,
                .created = secret.created,
                .stored_bytes = StoredBytes(secret),
                .manager = Truncate(secret.manager, kMaxNameBytes)};
  if (root["namespace"].text != secret.ns) record.target_ns = root["namespace"].text;
  record.has_subcharts =
      !chart["dependencies"].children.empty() ||
      root["manifest"].text.find("# Source: " + record.chart + "/charts/") != std::string_view::npos;
  record.written = std::max(record.deployed_at, ModifiedAt(secret));
  for (const JsonValue& annotation : chart["annotations"].children | std::views::take(kMaxAnnotations)) {
    record.chart_annotations[Truncate(annotation.key, kMaxNameBytes)] =
        Truncate(annotation.text, kMaxAnnotationBytes);
  }
  BELAY_ASSIGN_OR_RETURN(record.install, Incarnation(info["first_deployed"].text));
  BELAY_ASSIGN_OR_RETURN(const auto hooks, HooksInOrder(root));
  BELAY_ASSIGN_OR_RETURN(record.contents, ReadContents(root, hooks));
  record.digest = Digest(root, hooks);
  return record;
}

absl::StatusOr<Documents> ReadDocuments(const Secret& secret) {
  BELAY_ASSIGN_OR_RETURN(const JsonDocument document, OpenPayload(secret));
  const JsonValue& root = document.root;
  const JsonValue& config = root["config"];
  Documents documents{.manifest = std::string(root["manifest"].text),
                      .values = std::string(config.type == JsonValue::Type::kObject ? config.raw : "{}"),
                      .server_side = root["apply_method"].text == "ssa"};
  BELAY_ASSIGN_OR_RETURN(const auto hooks, HooksInOrder(root));
  YamlBudget budget;
  for (const JsonValue* hook : hooks) {
    const std::string_view manifest = (*hook)["manifest"].text;
    BELAY_ASSIGN_OR_RETURN(const auto objects, IndexObjects(manifest, root["namespace"].text, budget));
    if (objects.size() == 1) {
      documents.hooks.emplace_back(manifest);
      continue;
    }
    BELAY_ASSIGN_OR_RETURN(const auto items, DocumentToJson(manifest));
    for (const json& item : items) documents.hooks.push_back(ToYamlText(item));
  }
  return documents;
}

}  // namespace belay::helm
