#include "agent/helm/rendered.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>

#include "agent/base/status.h"
#include "agent/helm/payload.h"

namespace belay::helm {
namespace {

// They are indexed one at a time, so each has the limits to itself.
absl::Status MeasureCrdFiles(const JsonValue& files) {
  for (const JsonValue& file : files.children) {
    const std::string_view data = file["data"].text;
    std::string bytes;
    if (!file["name"].text.starts_with("crds/") || !absl::Base64Unescape({data.data(), data.size()}, &bytes))
      continue;
    YamlBudget budget = RenderedBudget();
    BELAY_RETURN_IF_ERROR(WithContext(MeasureYaml(bytes, budget), "a file under crds/ is too large"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MeasureManifest(std::string_view manifest, YamlBudget& budget) {
  constexpr std::string_view kNextDocument = "\n---";
  for (std::size_t at = 0; at < manifest.size();) {
    const std::size_t end = std::min(manifest.find(kNextDocument, at), manifest.size());
    if (end - at > kMaxRenderedDocumentBytes)
      return InvalidArgument("the chart renders a document of more than {} MiB",
                             kMaxRenderedDocumentBytes >> 20);
    at = end + kNextDocument.size();
  }
  return WithContext(MeasureYaml(manifest, budget), "the chart renders too much");
}

absl::StatusOr<Rendered> ReadRendered(const ReleaseKey& key, std::string release) {
  BELAY_RETURN_IF_ERROR(WithContext(CheckJsonShape(release, kMaxJsonDepth, kMaxRenderedJsonValues),
                                    "Helm's record, with the values and the chart's defaults, is too large"));
  const absl::StatusOr<JsonDocument> document = ParseJson(std::move(release), {"hooks", "chart", "files"});
  BELAY_RETURN_IF_ERROR(WithContext(document.status(), "cannot read what Helm rendered"));
  const JsonValue& root = document->root;
  YamlBudget size = RenderedBudget();
  BELAY_RETURN_IF_ERROR(MeasureManifest(root["manifest"].text, size));
  for (const JsonValue& hook : root["hooks"].children)
    BELAY_RETURN_IF_ERROR(MeasureManifest(hook["manifest"].text, size));
  BELAY_RETURN_IF_ERROR(MeasureCrdFiles(root["chart"]["files"]));
  int revision = 0;
  if (!absl::SimpleAtoi(std::string(root["version"].raw), &revision))
    return InvalidArgument("what Helm rendered has no revision");
  return Rendered{{.ns = key.ns,
                   .name = RecordName(key.name, revision),
                   .type = kSecretType,
                   .payload = Gzip(document->text)},
                  size};
}

}  // namespace belay::helm
