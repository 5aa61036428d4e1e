#include "agent/helm/manifest.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "agent/kube/object.h"
#include "tests/fuzz/targets/targets.h"

namespace belay::fuzz {
namespace {

// Moves `ref` to another version, or drops it for an empty one. The other objects must stay as they are.
void CheckRewrite(std::string_view manifest, std::vector<ManifestObject> expected, const ObjectRef& ref,
                  const std::string& version) {
  const auto rewritten = helm::RewriteApis(
      manifest, "shop", {{ref, version.empty() || ref.group.empty() ? version : ref.group + "/" + version}});
  if (absl::IsInvalidArgument(rewritten.status())) return;
  for (ManifestObject& object : expected) {
    if (SameObject(object.ref, ref)) object.version = version;
  }
  if (version.empty())
    std::erase_if(expected, [&](const auto& object) { return SameObject(object.ref, ref); });
  BELAY_REQUIRE(helm::IndexManifest(rewritten.value(), "shop").value() == expected);
}

// Kubernetes refuses `name: No`, which is a boolean.
bool IsNamedByStrings(const nlohmann::json& object) {
  return std::ranges::all_of(std::array{"/metadata/name", "/metadata/namespace"}, [&](const char* pointer) {
    return At(object, pointer).is_string() || At(object, pointer).is_null();
  });
}

}  // namespace

bool FuzzManifest(std::string_view input) {
  helm::YamlBudget budget;
  auto skimmed = helm::IndexObjects(input, "shop", budget, helm::Schemas::kSkip);
  const auto objects = helm::IndexManifest(input, "shop");
  if (!objects.ok()) {
    BELAY_REQUIRE(absl::IsInvalidArgument(objects.status()));
    return false;
  }
  std::erase_if(skimmed.value(), helm::IsUnnamed);
  BELAY_REQUIRE(*skimmed == *objects);
  BELAY_REQUIRE(helm::RewriteApis(input, "shop", {}).value() == input);

  const std::vector<nlohmann::json> values = helm::DocumentToJson(input).value();
  BELAY_REQUIRE(values.size() >= objects->size());
  for (const nlohmann::json& value : values) {
    const std::vector<nlohmann::json> again = helm::DocumentToJson(helm::ToYamlText(value)).value();
    // A dump mends the bytes of a !!binary, and may thereby reorder keys.
    BELAY_REQUIRE(again.size() == 1 && again.front() == ParseJson(DumpJson(value)).value());
  }
  // The index takes a !!binary as it is spelt.
  const bool tagged =
      input.find('!') != std::string_view::npos && input.find("binary") != std::string_view::npos;
  if (!objects->empty() && !tagged && std::ranges::all_of(values, IsNamedByStrings)) {
    CheckRewrite(input, *objects, objects->front().ref, "v2");
    CheckRewrite(input, *objects, objects->back().ref, "");
  }
  return true;
}

}  // namespace belay::fuzz
