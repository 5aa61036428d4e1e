// The JSON files beside this one are Secrets that Helm 3.19 and Helm 4.2 wrote, stuck on a pre-delete hook.
#include "agent/helm/record.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "agent/base/status.h"
#include "agent/helm/manifest.h"
#include "agent/helm/payload.h"

namespace belay::helm {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr Time kNow{Seconds(1'800'000'000)};
constexpr std::string_view kPassword = "hunter2-marker";

json Fixture(const std::string& helm) {
  return json::parse(
      std::ifstream(std::filesystem::path(__FILE__).replace_filename(helm + "-uninstalling.json")));
}

std::string Text(const Secret& secret) { return std::string(OpenPayload(secret).value().text); }

class RecordTest : public testing::TestWithParam<std::string> {
 protected:
  const Secret& secret() const { return secret_; }

  Secret WithPayload(std::string payload) const {
    Secret changed = secret_;
    changed.payload = std::move(payload);
    return changed;
  }

  Secret With(const std::string& pointer, const json& value) const {
    json record = json::parse(Text(secret_));
    record[json::json_pointer(pointer)] = value;
    return WithPayload(Gzip(record.dump()));
  }

  Secret WithMember(const std::string& member) const {
    return WithPayload("{" + member + "," + Text(secret_).substr(1));
  }

 private:
  Secret secret_ = ParseSecret(Fixture(GetParam()).dump()).value();
};

INSTANTIATE_TEST_SUITE_P(Helm, RecordTest, testing::Values("helm3", "helm4"));

TEST_P(RecordTest, KeysAreReadAndEditedInAnyCaseAsByGo) {
  const Secret shouted = WithPayload(absl::StrReplaceAll(Text(secret()), {{"\"info\":", "\"INFO\":"}}));
  EXPECT_EQ(DecodeRecord(shouted).value().status, HelmStatus::kUninstalling);
  const Secret failed = WithStatus(shouted, HelmStatus::kFailed, "why", kNow).value();
  EXPECT_EQ(DecodeRecord(failed).value().status, HelmStatus::kFailed);
}

TEST_P(RecordTest, SkippingACrdsSchemaChangesNoObject) {
  const std::string head = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n";
  const auto name = [&](const std::string& rest) {
    return DecodeRecord(With("/manifest", head + rest)).value().contents.objects.at(0).ref.name;
  };
  EXPECT_EQ(name("metadata: {name: a}\nspec:\n  group: g\nstatus:\n  x: y\n"), "a");
  EXPECT_EQ(name("spec:\n  group: g\nmetadata: {name: b}\n"), "b");
  EXPECT_EQ(name("metadata: {name: a}\nspec:\n  group: g\rmetadata: {name: c}\n"), "c");
  EXPECT_EQ(name("metadata: {name: \"d\nspec:\n  e\"}\n"), "d spec: e");
}

std::string Refusal(const Secret& secret) {
  const absl::Status status = DecodeRecord(secret).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_THAT(Message(status), Not(HasSubstr(kPassword)));
  return Message(status);
}

TEST_P(RecordTest, DecodesWhatHelmWrote) {
  const Record record = DecodeRecord(secret()).value();
  const std::string& ns = GetParam();
  EXPECT_EQ(record.release, (ReleaseKey{ns, "shop"}));
  EXPECT_EQ(record.revision, 1);
  EXPECT_EQ(record.status, HelmStatus::kUninstalling);
  EXPECT_EQ(record.install,
            ns == "helm3" ? "2026-12-25T18:13:28.986942765Z" : "2026-12-25T18:13:31.198655504Z");
  EXPECT_EQ(record.deployed_at, ParseTime(record.install));
  EXPECT_EQ(record.chart + " " + record.chart_version + " " + record.app_version, "shop 1.2.3 4.5");
  EXPECT_THAT(record.chart_annotations, ElementsAre(testing::Pair("example.com/tier", "gold")));
  EXPECT_EQ(record.stored_bytes, absl::Base64Escape(secret().payload).size());
  const Contents expected{
      .objects = {{{"", "PersistentVolumeClaim", ns, "orders"}, "v1", true, false},
                  {{"apps", "StatefulSet", ns, "db"}, "v1", false, true}},
      .hooks = {{{{"batch", "Job", ns, "erase"}, "v1"}, {"pre-delete"}, 5, {"hook-succeeded"}, "Running"},
                {{{"", "ConfigMap", ns, "seed"}, "v1"},
                 {"pre-install", "pre-upgrade"},
                 7,
                 {"before-hook-creation"},
                 "Succeeded"}},
      .crds = {{{"apiextensions.k8s.io", "CustomResourceDefinition", "", "widgets.example.com"}, "v1"}}};
  EXPECT_EQ(record.contents, expected);

  const Documents documents = ReadDocuments(secret()).value();
  EXPECT_THAT(documents.hooks, ElementsAre(HasSubstr("name: erase"), HasSubstr("name: seed")));
  EXPECT_EQ(json::parse(documents.values).at("password"), kPassword);
  EXPECT_EQ(DecodeRecord(WithPayload(Text(secret()) + "\r\n")).value().digest, record.digest);
}

TEST_P(RecordTest, SaysWhoLastWroteItAndWhen) {
  json object = Fixture(GetParam());
  object["metadata"]["managedFields"] = R"([{"manager": "Helm", "fieldsV1": {"f:data": {"f:release": {}}}},
      {"manager": "kubectl", "fieldsV1": {"f:data": {"f:other": {}}, "f:metadata": {}}}])"_json;
  const auto modified = [&](const char* label) {
    object["metadata"]["labels"]["modifiedAt"] = label;
    return DecodeRecord(ParseSecret(object.dump()).value()).value();
  };
  EXPECT_EQ(modified("4000000000").manager, "Helm");
  EXPECT_EQ(modified("4000000000").written, Time(Seconds(4'000'000'000)));
  for (const char* label : {"1", "soon", "99999999999999999999"})
    EXPECT_EQ(modified(label).written, modified(label).deployed_at) << label;
}

TEST_P(RecordTest, SecretSurvivesJsonAndPacking) {
  json original = Fixture(GetParam());
  original["immutable"] = true;
  original["data"]["Release"] = "eA==";
  original["metadata"].erase("creationTimestamp");
  original["metadata"].update(R"({"annotations": {"a": "1:\"é"}, "finalizers": ["example.com/f"],
                                  "ownerReferences": [{"name": "o", "controller": true}]})"_json);
  Secret parsed = ParseSecret(original.dump(2)).value();
  EXPECT_EQ(ToJson(parsed), original);

  const std::string packed = Pack(parsed);
  parsed.uid = parsed.resource_version = "";
  EXPECT_EQ(Unpack(packed).value(), parsed);
  EXPECT_FALSE(Unpack(packed + "x").ok());
  for (std::size_t size = 0; size < packed.size(); ++size) ASSERT_FALSE(Unpack(packed.substr(0, size)).ok());
}

TEST_P(RecordTest, WithStatusChangesOnlyItsFields) {
  const Secret before =
      WithMember(R"("future": [100000000000000000001, 1.10, 1e999, "\u003c", {"status": 1}] )");
  const Secret after = WithStatus(before, HelmStatus::kFailed, "a \"b\"", kNow).value();
  const std::string deleted = json::parse(Text(secret())).at("info").at("deleted");
  EXPECT_EQ(Text(after),
            absl::StrReplaceAll(Text(before), {{"\"uninstalling\"", "\"failed\""},
                                               {"Deletion in progress (or silently failed)", R"(a \"b\")"},
                                               {deleted, ""}}));
  Secret expected = WithPayload(after.payload);
  expected.labels["status"] = "failed";
  expected.labels["modifiedAt"] = "1800000000";
  EXPECT_EQ(after, expected);
  EXPECT_EQ(DecodeRecord(after).value().digest, DecodeRecord(before).value().digest);
  EXPECT_THAT(Text(WithStatus(before, HelmStatus::kUninstalled, "").value()), HasSubstr(deleted));
}

TEST_P(RecordTest, WithStatusAddsAbsentFields) {
  const Secret edited = WithStatus(With("/info", json::object()), HelmStatus::kFailed, "why").value();
  EXPECT_EQ(json::parse(Text(edited)).at("info"), R"({"status": "failed", "description": "why"})"_json);
}

TEST_P(RecordTest, NewRevisionKeepsTheInstall) {
  const Record first = DecodeRecord(secret()).value();
  const Secret copy =
      AsNewRevision(secret(), 12, HelmStatus::kDeployed, "again", kNow, "kind: Secret\nmetadata: {name: s}\n")
          .value();
  const Record record = DecodeRecord(copy).value();
  EXPECT_EQ(copy.name, "sh.helm.release.v1.shop.v12");
  EXPECT_EQ(copy.labels.at("version"), "12");
  EXPECT_EQ(copy.uid + copy.resource_version, "");
  EXPECT_EQ(record.status, HelmStatus::kDeployed);
  EXPECT_EQ(record.install, first.install);
  EXPECT_EQ(record.deployed_at, kNow);
  EXPECT_EQ(record.contents.objects.size(), 1);
  EXPECT_EQ(record.contents.hooks, first.contents.hooks);
  EXPECT_NE(record.digest, first.digest);
}

TEST_P(RecordTest, RefusesEmptyAndCorruptRecords) {
  EXPECT_THAT(Refusal(WithPayload("")), HasSubstr("empty"));
  json garbled = Fixture(GetParam());
  garbled["data"]["release"] = absl::Base64Escape("!!!");
  EXPECT_THAT(Refusal(ParseSecret(garbled.dump()).value()), HasSubstr("not base64"));
  EXPECT_EQ(ToJson(ParseSecret(garbled.dump()).value()).at("data"), garbled.at("data"));

  std::string flipped = secret().payload;
  flipped[flipped.size() / 2] ^= 1;
  EXPECT_THAT(Refusal(WithPayload(flipped)), HasSubstr("gzip"));
  EXPECT_THAT(Refusal(WithPayload(secret().payload.substr(0, 500))), HasSubstr("gzip"));
  const std::string text = Text(secret());
  for (std::size_t size = 1; size < text.size(); ++size) {
    ASSERT_THAT(Refusal(WithPayload(text.substr(0, size))), HasSubstr("JSON")) << size;
  }
  EXPECT_THAT(Refusal(WithPayload(text + "{}")), HasSubstr("JSON"));
  for (const char* member :
       {R"("x": tru)", R"("x": 01)", R"("x": [1,])", R"("x": "\q")", R"("x": {"a" 1})"}) {
    EXPECT_THAT(Refusal(WithMember(member)), HasSubstr("JSON")) << member;
  }
  EXPECT_THAT(Refusal(With("/info", nullptr)), HasSubstr("no info"));
  EXPECT_THAT(Refusal(With("/manifest", 1)), HasSubstr("wrong type"));
  for (const char* time : {"infinite-past", "12026-01-02T03:04:05Z", "0000-01-01T00:00:00+01:00"})
    EXPECT_THAT(Refusal(With("/info/first_deployed", time)), HasSubstr("not a time")) << time;
  EXPECT_THAT(Refusal(With("/manifest", fmt::format("a: \"{}", kPassword))),
              HasSubstr("not valid YAML at line"));
}

TEST_P(RecordTest, RefusesForgedRecords) {
  EXPECT_THAT(Refusal(With("/name", "other")), HasSubstr("name differs"));
  EXPECT_THAT(Refusal(With("/namespace", "a|b")), HasSubstr("namespace is not valid"));
  EXPECT_THAT(Refusal(With("/version", 2)), HasSubstr("revision differs"));
  EXPECT_FALSE(WithStatus(With("/version", 2), HelmStatus::kFailed, "").ok());
  std::string twice = Text(secret());
  twice.insert(twice.size() - 1, R"(,"NameSpace":"kube-system")");
  EXPECT_EQ(DecodeRecord(WithPayload(twice)).value().target_ns, "kube-system");
  Secret opaque = secret();
  opaque.type = "Opaque";
  EXPECT_THAT(Refusal(opaque), HasSubstr("type is not"));
}

TEST_P(RecordTest, RefusesBombs) {
  std::string bomb = Gzip(std::string(kMaxInflatedBytes + 1, ' '));
  EXPECT_THAT(Refusal(WithPayload(bomb)), HasSubstr("more than 64 MiB"));
  bomb.back() = 0;  // Now it claims to inflate to one byte.
  EXPECT_THAT(Refusal(WithPayload(bomb)), HasSubstr("gzip"));
  EXPECT_THAT(Refusal(WithMember("\"x\":" + std::string(100'000, '[') + std::string(100'000, ']'))),
              HasSubstr("deeper than 500 levels"));
  const json crd = {{"name", "crds/a.yaml"}, {"data", absl::Base64Escape(std::string(1000, '['))}};
  EXPECT_THAT(Refusal(With("/chart/files/0", crd)), HasSubstr("levels of nesting"));
}

TEST_P(RecordTest, RefusesTooManyOfAnything) {
  const auto list = [](std::string_view item, std::size_t count) {
    std::string text = "[";
    for (std::size_t i = 1; i < count; ++i) text.append(item).append(",");
    return text.append(item) + "]";
  };
  EXPECT_THAT(Refusal(WithMember("\"x\":" + list("0", kMaxJsonValues))), HasSubstr("4000000 values"));
  EXPECT_THAT(Refusal(WithMember("\"files\":" + list("0", kMaxOpenedJsonValues))),
              HasSubstr("400000 fields"));
  EXPECT_THAT(Refusal(With("/hooks", json::parse(list("{}", kMaxObjects + 1)))), HasSubstr("20000 hooks"));
  json events;
  for (int i = 0; i <= 32; ++i) events.push_back(std::to_string(i));
  EXPECT_THAT(Refusal(With("/hooks/0/events", events)), HasSubstr("32 events"));
}

TEST_P(RecordTest, AcceptsALargeCrdInTheManifestAndUnderCrds) {
  std::string crd = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nspec:\n";
  for (int i = 0; crd.size() < 1'400'000; ++i)
    crd += fmt::format("  field{}: {{description: {:x<200}}}\n", i, "");
  crd += "metadata: {name: a.b}";
  EXPECT_EQ(DecodeRecord(With("/manifest", crd)).value().contents.objects.at(0).ref.name, "a.b");
  const json file = {{"name", "crds/a.yaml"}, {"data", absl::Base64Escape(crd)}};
  EXPECT_EQ(DecodeRecord(With("/chart/files/0", file)).value().contents.crds.at(0).ref.name, "a.b");
}

TEST_P(RecordTest, ReadsCrdFilesAsSaved) {
  const auto count_with = [&](const std::string& name, const std::string& bytes) {
    const json file = {{"name", name}, {"data", absl::Base64Escape(bytes)}};
    return DecodeRecord(With("/chart/files/0", file)).value().contents.crds.size();
  };
  const std::string crd =
      "{\r\n\t\"kind\": \"CustomResourceDefinition\",\r\n\t\"metadata\": {\"name\": \"a.b\"}\r\n}";
  std::string utf16 = "\xff\xfe";
  for (const char character : crd) utf16 += {character, '\0'};
  EXPECT_EQ(count_with("crds/deep/a.JSON", crd), 2);
  EXPECT_EQ(count_with("crds/a.yml", utf16), 2);
  EXPECT_EQ(count_with("files/a.yaml", crd), 1);
  EXPECT_EQ(count_with("crds/a.yaml", "a: [unclosed"), 1);
}

TEST_P(RecordTest, HooksMatchTheirDocuments) {
  const Secret listed = With("/hooks/1/manifest",
                             "kind: List\nitems:\n- {kind: Job, metadata: {name: a}}\n"
                             "- {kind: Job, metadata: {generateName: b-}}\n");
  const auto hooks = DecodeRecord(listed).value().contents.hooks;
  ASSERT_EQ(hooks.size(), 3);
  EXPECT_TRUE(hooks[1].ServesOnlyDelete());
  EXPECT_EQ(hooks[1].object.ref.name, "");
  EXPECT_THAT(ReadDocuments(listed).value().hooks,
              ElementsAre(HasSubstr("\"a\""), HasSubstr("b-"), HasSubstr("seed")));
}

TEST_P(RecordTest, CutsLongTextsBetweenCharacters) {
  const std::string start(kMaxDescriptionBytes - 1, 'a');
  EXPECT_EQ(DecodeRecord(With("/info/description", start + "é")).value().description, start);
}

TEST(SecretTest, ParsesOnlyRecordNames) {
  EXPECT_EQ(ParseRecordName(RecordName("a.v1", 20)), (RecordId{"a.v1", 20}));
  for (const char* tail : {"", ".v1", "a", "a.v", "a.v0", "a.v01", "a.v-1", "a.v1x", "a.v99999999999"}) {
    EXPECT_EQ(ParseRecordName(std::string("sh.helm.release.v1.") + tail), std::nullopt) << tail;
  }
  EXPECT_EQ(ParseRecordName("sh.helm.release.v2.a.v1"), std::nullopt);
}

TEST(SecretTest, NeedsAnObjectWithAName) {
  for (const char* text : {"", "null", "[]", "{}", R"({"metadata": 1})"})
    EXPECT_FALSE(ParseSecret(text).ok()) << text;
}

}  // namespace
}  // namespace belay::helm
