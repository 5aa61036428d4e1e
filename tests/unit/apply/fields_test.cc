#include "agent/operations/apply/fields.h"

#include <gmock/gmock.h>

#include "agent/model/containers.h"

namespace belay::operations {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// An autoscaler has taken `replicas`, and an injector has added a variable.
json Live() {
  return json::parse(R"({
    "metadata": {"managedFields": [
      {"manager": "helm", "fieldsV1": {"f:spec": {"f:paused": {}, "f:env": {
        "k:{\"name\":\"A\"}": {".": {}, "f:name": {}, "f:value": {}},
        "k:{\"name\":\"B\"}": {".": {}, "f:name": {}}}}}},
      {"manager": "scaler", "subresource": "scale", "fieldsV1": {"f:spec": {"f:replicas": {}}}},
      {"manager": "injector", "fieldsV1": {"f:spec": {"f:env": {"k:{\"name\":\"C\"}": {".": {}, "f:name": {}}}}}}]},
    "spec": {"paused": true, "replicas": 3, "env": [{"name": "A", "value": "1"}, {"name": "B"}, {"name": "C"}]}})");
}

TEST(StaleFields, AreOnlyThoseThatHelmStillManages) {
  json patch = json::parse(R"({"spec": {"env": [{"name": "A", "value": "1"}]}})");
  json baseline = patch;
  EXPECT_THAT(RemoveStale(Live(), Live(), /*strategic=*/true, patch, baseline),
              ElementsAre(R"(.spec.env[name="B"])", ".spec.paused"));
  EXPECT_EQ(
      baseline,
      json::parse(R"({"spec": {"paused": true, "env": [{"name": "A", "value": "1"}, {"name": "B"}]}})"));
  EXPECT_THAT(RemoveStale(Live(), Live(), /*strategic=*/true, patch, baseline), IsEmpty());
}

TEST(Differences, NameTheManagerAndOnlyWhatThePatchNames) {
  const json patch = json::parse(R"({"spec": {"replicas": 1, "env": [{"name": "A", "value": "2"}]}})");
  json patched = Live();
  patched["spec"].update({{"replicas", 1}, {"paused", false}});
  patched["spec"]["env"][0]["value"] = "2";
  EXPECT_THAT(Transformed(Differences(Live(), patched, patch),
                          [](const Field& field) { return field.path + " " + field.manager; }),
              ElementsAre(R"(.spec.env[name="A"].value helm)", ".spec.replicas scaler"));
}

TEST(Differences, PassOverAKeyThatTheManifestRepeats) {
  const json patch =
      json::parse(R"({"spec": {"env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]}})");
  json patched = Live();
  patched["spec"]["env"][0]["value"] = "2";
  EXPECT_THAT(Differences(Live(), patched, patch), IsEmpty());
}

TEST(AsPatch, LeavesFinalizersAloneAndEncodesStringData) {
  EXPECT_EQ(
      AsPatch(json::parse(R"({"apiVersion": "v1", "kind": "Secret", "type": null, "stringData": {"a": "b"},
                                    "metadata": {"name": "a", "finalizers": [], "labels": {"c": "d"}}})")),
      json::parse(R"({"metadata": {"labels": {"c": "d"}}, "data": {"a": "Yg=="}})"));
}

}  // namespace
}  // namespace belay::operations
