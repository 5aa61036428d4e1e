#include "agent/helm/manifest.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "agent/base/status.h"

namespace belay::helm {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kManifest = R"(---
# Source: café.yaml
kind: PodDisruptionBudget
apiVersion: "policy/v1beta1"  # old
metadata: {name: a, namespace: null}
---
# Only a comment.
--- # A list.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: &shared {name: b, namespace: other}}
- apiVersion: v1
  kind: Secret
  metadata: {<<: *shared, name: c}
  stringData: {text: "yes", odd: "\N\L\x7f😀"}
)";

std::vector<std::string> Names(std::string_view manifest) {
  const std::vector<ManifestObject> objects = IndexManifest(manifest, "ns").value();
  std::vector<std::string> names;
  names.reserve(objects.size());
  for (const ManifestObject& object : objects) names.push_back(ToString(object.ref));
  return names;
}

std::string Repeat(std::string_view text, std::size_t count) {
  std::string result;
  for (std::size_t i = 0; i < count; ++i) result += text;
  return result;
}

std::string Refusal(std::string_view manifest) {
  const absl::Status status = IndexManifest(manifest, "ns").status();
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  return Message(status);
}

std::string AsOnWindows(std::string_view text) {
  return "\xef\xbb\xbf" + absl::StrReplaceAll(std::string(text), {{"\n", "\r\n"}});
}

TEST(ManifestTest, IndexesListsAnchorsAndScopes) {
  EXPECT_THAT(Names(kManifest), ElementsAre("PodDisruptionBudget ns/a", "Namespace b", "Secret other/c"));
  EXPECT_THAT(Names("kind: SecretList\nitems: [{metadata: {name: a}}]"), ElementsAre("Secret ns/a"));
  EXPECT_THAT(Names("kind: A\n---\nmetadata: {name: b}\n---\ntext\n---\n[1]\n---\n~"), ElementsAre());
  EXPECT_THAT(Names("%YAML 1.1\n--- {kind: A, kind: B, metadata: {name: a}}\n...\n"), ElementsAre("B ns/a"));
}

TEST(ManifestTest, CrlfAndByteOrderMarkChangeNothing) {
  EXPECT_EQ(DocumentToJson(AsOnWindows(kManifest)).value(), DocumentToJson(kManifest).value());
  EXPECT_EQ(Names("---\n# Source: a.yaml\n" + AsOnWindows(kManifest)), Names(kManifest));
}

TEST(ManifestTest, SplitsAtSeparatorLinesOnly) {
  EXPECT_THAT(SplitManifest("\n---\n# c\n--- \r\n# d\na: |\n  ---\n---\nb: 1"),
              ElementsAre("# d\na: |\n  ---\n", "b: 1"));
}

TEST(ManifestTest, TypesScalarsAsKubernetesDoes) {
  const auto objects = DocumentToJson(R"(
kind: A
values: [yes, "yes", Off, ~, 0644, 0x1F, 1_000, -5, 1.10, "1.10", 1e3, 1.2.3, 1Gi, 2024-01-01, 12:30, !!str 1, +-1,
         9007199254740993, !!binary aGk=, -inf]
keys: {80: a, on: b}
merged: {a: 0, <<: [{a: 1, b: 1}, {a: 2, c: 2}], b: 3}
)");
  EXPECT_THAT(objects.value(), ElementsAre(R"({"kind": "A",
    "values": [true, "yes", false, null, 420, 31, 1000, -5, 1.1, "1.10", 1000, "1.2.3", "1Gi", "2024-01-01", "12:30",
               "1", "+-1", 9007199254740993, "hi", "-inf"],
    "keys": {"80": "a", "true": "b"}, "merged": {"a": 1, "b": 3, "c": 2}})"_json));
}

TEST(ManifestTest, RefusesBombsWithTheCause) {
  std::string laughs = "a0: &a0 [x, x]\n";
  std::string chain = laughs;
  for (int i = 1; i < 300; ++i) {
    laughs += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
    chain += fmt::format("a{0}: &a{0} {{<<: *a{1}}}\n", i, i - 1);
  }
  EXPECT_THAT(Refusal(laughs), HasSubstr("4000000 nodes"));
  EXPECT_THAT(Refusal(chain), HasSubstr("200 levels"));
  EXPECT_THAT(Refusal(Repeat("[", 1'000'000)), HasSubstr("200 levels"));
  EXPECT_THAT(Refusal(Repeat("- ", 1'000'000)), HasSubstr("200 levels"));
  EXPECT_THAT(Refusal("[&a " + Repeat("x", 1 << 20) + Repeat(", *a", 200) + "]"),
              HasSubstr("134217728 bytes, with aliases"));
  EXPECT_THAT(Refusal("[&a x" + Repeat(", *a", kMaxYamlAliases + 1) + "]"), HasSubstr("50000 aliases"));
  EXPECT_THAT(Refusal("a: &a [*a]"), HasSubstr("contains it"));
  EXPECT_THAT(Refusal(Repeat("---\nkind: A\n", kMaxObjects + 1)), HasSubstr("20000 objects"));
  EXPECT_THAT(Refusal(Repeat("---\na\n", 2 * kMaxObjects + 1)), HasSubstr("40000 documents"));
  EXPECT_THAT(Refusal("kind: " + Repeat("A", 1025)), HasSubstr("1024 bytes in one object's type and name"));
  std::string anchors;
  for (std::size_t i = 0; i <= kMaxYamlAliases; ++i) anchors += fmt::format("- &a{} x\n", i);
  EXPECT_THAT(Refusal(anchors), HasSubstr("50000 anchors"));
  EXPECT_THAT(Refusal("%TAG !a! b\n---\na: 1"), HasSubstr("directive"));
  EXPECT_THAT(Refusal("a: 1\n---\n, x\n"), HasSubstr("document 2: not valid YAML at line 1"));
}

TEST(ManifestTest, AcceptsALargeCrd) {
  std::string crd = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nspec:\n";
  for (int i = 0; crd.size() < 1'400'000; ++i) crd += fmt::format("  field{}:\n    type: string\n", i);
  EXPECT_THAT(Names(crd + "metadata: {name: a.b}"), ElementsAre("CustomResourceDefinition a.b"));
}

TEST(RewriteApisTest, ChangesOnlyTheApiVersion) {
  const std::vector<ApiChange> changes = {{{"policy", "PodDisruptionBudget", "ns", "a"}, "policy/v1"},
                                          {{"", "Secret", "other", "c"}, "v2"}};
  const std::string expected = absl::StrReplaceAll(
      std::string(kManifest), {{"v1beta1", "v1"}, {"- apiVersion: v1", "- apiVersion: v2"}});
  EXPECT_EQ(RewriteApis(kManifest, "ns", changes).value(), expected);
  EXPECT_EQ(RewriteApis(AsOnWindows(kManifest), "ns", changes).value(), AsOnWindows(expected));
}

TEST(RewriteApisTest, DropsADocumentOrAListItem) {
  EXPECT_EQ(RewriteApis(kManifest, "ns", {{{"policy", "PodDisruptionBudget", "ns", "a"}, ""}}).value(),
            "---\n" + std::string(kManifest.substr(kManifest.find("---\n# Only"))));
  auto objects = DocumentToJson(kManifest).value();
  objects.erase(objects.begin() + 1);
  const std::string rewritten = RewriteApis(kManifest, "ns", {{{"", "Namespace", "", "b"}, ""}}).value();
  EXPECT_EQ(DocumentToJson(rewritten).value(), objects);
  EXPECT_THAT(rewritten, HasSubstr("\"policy/v1beta1\"  # old"));
}

TEST(RewriteApisTest, LeavesOtherUsesOfAnAnchor) {
  const auto rewritten = RewriteApis("apiVersion: &v v1\nkind: A\nmetadata: {name: a}\nspec: *v", "ns",
                                     {{{"", "A", "ns", "a"}, "v2"}});
  EXPECT_THAT(
      DocumentToJson(rewritten.value()).value(),
      ElementsAre(R"({"apiVersion": "v2", "kind": "A", "metadata": {"name": "a"}, "spec": "v1"})"_json));
}

TEST(RewriteApisTest, TakesNoTagOrEscapeForTheApiVersion) {
  for (const std::string spelling : {"!!str", "!a '!a'", "|-\n  |", R"("v\\")", "'v'''"}) {
    const auto rewritten = RewriteApis("apiVersion: " + spelling + "\nkind: A\nmetadata: {name: a}", "ns",
                                       {{{"", "A", "ns", "a"}, "v2"}});
    EXPECT_EQ(IndexManifest(rewritten.value(), "ns").value().at(0).version, "v2") << spelling;
  }
}

TEST(RewriteApisTest, RefusesBadChanges) {
  EXPECT_TRUE(absl::IsNotFound(RewriteApis(kManifest, "ns", {{{"", "Secret", "ns", "c"}, "v2"}}).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(
      RewriteApis(kManifest, "ns", {{{"", "Namespace", "", "b"}, "v1\na: b"}}).status()));
}

}  // namespace
}  // namespace belay::helm
