#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>

#include "agent/base/status.h"
#include "agent/base/subprocess.h"
#include "agent/core/revise.h"
#include "agent/operations/apply/changes.h"
#include "agent/operations/apply/chart_files.h"
#include "agent/operations/apply/helm_program.h"

namespace belay::operations {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string DiffOf(const std::string& before, const std::string& after) {
  const auto changes = Compare(ReadObjects(before, "shop").value(), ReadObjects(after, "shop").value());
  return changes.empty() ? "" : changes.front().diff();
}

std::string Object(const std::string& kind, const std::string& rest) {
  return fmt::format("apiVersion: v1\nkind: {}\nmetadata: {{name: a}}\n{}\n", kind, rest);
}

TEST(Diff, IgnoresCommentsAndTheOrderOfKeys) {
  EXPECT_EQ(DiffOf(Object("ConfigMap", "data: {a: b, c: d}"), Object("ConfigMap", "# c\ndata: {c: d, a: b}")),
            "");
}

TEST(Diff, GivesUnifiedHunks) {
  EXPECT_EQ(DiffOf(Object("Pod", "spec: {list: [{a: 1, b: '1'}], text: \"p\\nq\\n\"}"),
                   Object("Pod", "spec: {list: [{a: 1, b: '1'}], text: \"p\\nr\\n\"}")),
            "@@ -8,4 +8,4 @@\n       b: \"1\"\n   text: |\n     p\n-    q\n+    r\n");
}

TEST(Diff, RedactsSecretsOfEveryShape) {
  const std::string secret = Object("Secret", "data: {a: swordfish}");
  for (const std::string& other :
       {std::string(), Object("Secret", "data: swordfish"), Object("Secret", "stringData: {a: [swordfish]}"),
        std::string(
            "apiVersion: v1\nkind: SecretList\nitems: [{metadata: {name: a}, data: {a: swordfish2}}]")}) {
    EXPECT_THAT(DiffOf(secret, other), AllOf(HasSubstr("(redacted"), Not(HasSubstr("swordfish"))));
    EXPECT_THAT(DiffOf(other, secret), AllOf(HasSubstr("(redacted"), Not(HasSubstr("swordfish"))));
  }
}

TEST(Diff, IsBoundedForUnrelatedTexts) {
  std::string before = "list:";
  std::string after = "list:";
  for (int i = 0; i < 30'000; ++i) {
    before += fmt::format("\n- a{}", i);
    after += fmt::format("\n- b{}", i);
  }
  const std::string diff = DiffOf(Object("Pod", before), Object("Pod", after));
  EXPECT_THAT(diff, HasSubstr("too large to show"));
  EXPECT_LT(diff.size(), kMaxObjectDiffBytes + 100);
}

class Charts : public testing::Test {
 protected:
  void Tar(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "tar");
    ASSERT_EQ(belay::Run({.argv = arguments, .cwd = helm_.folder()}).value().exit_code, 0);
  }

  void Write(const std::string& path, const std::string& bytes) {
    std::filesystem::create_directories((helm_.folder() / path).parent_path());
    std::ofstream(helm_.folder() / path) << bytes;
  }

  static absl::StatusOr<bool> Scan(const std::string& schema) {
    BELAY_ASSIGN_OR_RETURN(const MemoryFile archive, PackChart({{"values.schema.json", schema}}));
    return SchemaRefersOutside(archive.path());
  }

  // No such program exists, so a test fails if its input gets as far as Helm.
  HelmProgram helm_ = HelmProgram::Create("/absent/helm").value();
};

TEST_F(Charts, UploadedPathsStayInsideTheChart) {
  for (const std::string& path : std::vector<std::string>{"../a", "/a", "a/../../b", "a//b", "", "a/", "./a",
                                                          "Chart.yaml/a", std::string("a\0b", 3)}) {
    v1::Chart chart;
    (*chart.mutable_folder()->mutable_files())["Chart.yaml"] = "";
    (*chart.mutable_folder()->mutable_files())[path] = "";
    EXPECT_THAT(Message(FetchChart(helm_, chart).status()), HasSubstr("not a path within the chart")) << path;
  }
  EXPECT_TRUE(std::filesystem::is_empty(helm_.folder()));
}

TEST_F(Charts, AFolderIsPackedInHelmsOrderWithoutWhatItIgnores) {
  const std::string long_name = "files/" + std::string(200, 'a');
  v1::Chart chart;
  auto& files = *chart.mutable_folder()->mutable_files();
  for (const char* path :
       {"Chart.yaml", "a-b", "a/b", "docs/x", "notes.md", "templates/.swap", long_name.c_str()})
    files[path] = path;
  files[".helmignore"] = "docs/\r\n*.md\r\n.helmignore";
  std::vector<std::string> packed;
  const auto note = [&](const ChartFile& file) {
    if (file.bytes.empty()) return absl::OkStatus();
    EXPECT_EQ(file.path, file.bytes);
    packed.push_back(file.path);
    return absl::OkStatus();
  };
  ASSERT_TRUE(ForEachChartFile(FetchChart(helm_, chart).value(), note).ok());
  EXPECT_THAT(packed, testing::ElementsAre("Chart.yaml", "a/b", "a-b", long_name));
}

TEST(Redactor, HidesQuotedValuesAndTextsThatWereCutShort) {
  const std::string key(100, 'k');
  Redactor redactor;
  redactor.ConcealQuoted("port");
  redactor.Conceal(key);
  EXPECT_EQ(redactor.Redact("port 'port' \"ports\""), "port (redacted) \"ports\"");
  EXPECT_EQ(redactor.Redact("bad: " + key.substr(0, 50)), "bad: (redacted)");
}

TEST_F(Charts, BadSourcesNeverReachHelm) {
  const auto refused = [&](const v1::Chart& chart) {
    return absl::IsInvalidArgument(FetchChart(helm_, chart).status());
  };
  v1::Chart chart;
  EXPECT_TRUE(refused(chart));
  for (const char* address : {"/charts", "file:///charts", "--help", "oci://", "oci://a:b@host.invalid/c"}) {
    chart.mutable_oci()->set_reference(address);
    EXPECT_TRUE(refused(chart)) << address;
  }
  chart.mutable_repository()->set_url("https://host.invalid");
  for (const char* name : {"", "-a", "../a", "a b"}) {
    chart.mutable_repository()->set_name(name);
    EXPECT_TRUE(refused(chart)) << name;
  }
}

TEST_F(Charts, SchemaReferencesAreFoundHoweverSpelled) {
  EXPECT_FALSE(Scan(R"({"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/a",
                        "properties": {"$ref": {"title": "b"}}})")
                   .value());
  for (const char* schema :
       {R"({"$ref": "file:///a"})", R"({"a": [{"\u0024ref": "a.json"}]})", R"({"$schema": "file:///a"})",
        R"({"$dynamicRef": "https://host.invalid"})", R"({"$ref": "/a", "$ref": "#"})"}) {
    EXPECT_TRUE(Scan(schema).value()) << schema;
  }
  EXPECT_TRUE(absl::IsInvalidArgument(Scan(R"({"$ref": "#"} trailing)").status()));
}

TEST_F(Charts, SchemasAreFoundInNestedArchivesWithLongNames) {
  const std::string sub = std::string(90, 'a') + "/" + std::string(20, 'b');
  for (const char* format : {"--format=gnu", "--format=pax", "--format=ustar"}) {
    for (const bool outside : {false, true}) {
      Write(sub + "/values.schema.json", outside ? R"({"$ref": "/a"})" : "{}");
      Write("top/charts/sub.tgz", "");
      Tar({format, "-czf", "top/charts/sub.tgz", sub});
      Tar({format, "-czf", "top.tgz", "top"});
      EXPECT_EQ(SchemaRefersOutside(helm_.folder() / "top.tgz").value(), outside) << format;
    }
  }
}

TEST_F(Charts, AnOversizedUploadIsRefusedByItsLimit) {
  v1::Chart chart;
  chart.set_archive(std::string(kMaxChartBytes + 1, 'x'));
  EXPECT_THAT(Message(FetchChart(helm_, chart).status()), HasSubstr("larger than 16 MiB"));
  for (std::size_t i = 0; i <= kMaxChartFiles; ++i)
    (*chart.mutable_folder()->mutable_files())[std::to_string(i)];
  EXPECT_THAT(Message(FetchChart(helm_, chart).status()), HasSubstr("more than 10000 files"));
}

TEST_F(Charts, AnArchiveBombIsRefusedByItsLimit) {
  const auto refusal = [&] { return Message(SchemaRefersOutside(helm_.folder() / "top.tgz").status()); };
  Write("top/charts/sub.tgz", "");
  for (int depth = 0; depth < 12; ++depth) {
    Tar({"-czf", "top.tgz", "top"});
    std::filesystem::copy_file(helm_.folder() / "top.tgz", helm_.folder() / "top/charts/sub.tgz",
                               std::filesystem::copy_options::overwrite_existing);
  }
  EXPECT_THAT(refusal(), HasSubstr("more than 10 archives"));
  std::filesystem::resize_file(helm_.folder() / "top/charts/sub.tgz", 101 << 20);
  Tar({"-czf", "top.tgz", "top"});
  EXPECT_THAT(refusal(), HasSubstr("more than 100 MiB"));
}

TEST_F(Charts, ASchemaIsReadToItsEndUpToItsLimit) {
  std::string schema = "[";
  for (int i = 0; i < 300'000; ++i) schema += "{},";
  EXPECT_TRUE(Scan(schema + R"({"$ref": "/a"}])").value());
  EXPECT_THAT(Message(Scan(std::string((5 << 20) + 1, ' ')).status()), HasSubstr("larger than 5 MiB"));
}

TEST_F(Charts, AnArchiveWithALinkIsRefused) {
  Write("top/Chart.yaml", "");
  std::filesystem::create_symlink("Chart.yaml", helm_.folder() / "top/link");
  Tar({"-czf", "top.tgz", "top"});
  EXPECT_THAT(Message(SchemaRefersOutside(helm_.folder() / "top.tgz").status()), HasSubstr("a link"));
}

const ObjectRef kConfig{"", "ConfigMap", "shop", "a"};
const ObjectRef kService{"", "Service", "shop", "a"};

Revision Made(int number, HelmStatus status, const std::string& app_version = "1") {
  return {.record = {.revision = number,
                     .install = "now",
                     .status = status,
                     .app_version = app_version,
                     .contents = {.objects = {{.ref = kConfig}, {.ref = kService}}}},
          .good = status == HelmStatus::kDeployed || status == HelmStatus::kSuperseded,
          .body_id = "copy"};
}

int Chosen(const Release& release, int requested, const std::vector<ObjectRef>& missing = {}) {
  const Revision* revision = core::ChooseRollback(release, requested, missing).revision;
  return revision == nullptr ? 0 : revision->record.revision;
}

TEST(ChooseRollback, PassesOverFailuresAndEarlierInstalls) {
  Release release{.revisions = {Made(1, HelmStatus::kSuperseded), Made(2, HelmStatus::kFailed),
                                Made(3, HelmStatus::kDeployed)}};
  EXPECT_EQ(Chosen(release, 0), 1);
  EXPECT_EQ(Chosen(release, 2), 0);
  release.revisions[0].record.install = "before";
  EXPECT_EQ(Chosen(release, 0), 0);
  EXPECT_EQ(Chosen(release, 1), 0);
}

TEST(ChooseRollback, TakesTheNewestOnlyAfterAnUninstall) {
  Release release{.revisions = {Made(1, HelmStatus::kSuperseded), Made(2, HelmStatus::kDeployed)}};
  EXPECT_EQ(Chosen(release, 0, {kConfig}), 1);
  EXPECT_EQ(Chosen(release, 0, {kConfig, kService}), 2);
  release.revisions[1].record.status = HelmStatus::kUninstalling;
  EXPECT_EQ(Chosen(release, 0), 2);
}

TEST(VersionLeftBehind, CountsEveryFailureSinceTheLastGoodRevision) {
  Release release{.revisions = {Made(1, HelmStatus::kDeployed), Made(2, HelmStatus::kFailed, "2"),
                                Made(3, HelmStatus::kFailed)}};
  EXPECT_EQ(core::VersionLeftBehind(release, release.revisions[0]), "2");
  release.revisions.push_back(Made(4, HelmStatus::kDeployed));
  EXPECT_EQ(core::VersionLeftBehind(release, release.revisions[0]), "");
}

TEST(MadeBy, NeedsMoreThanAnInheritedLabel) {
  const core::Attempt upgrade{.revision = 2, .operation = "op"};
  EXPECT_TRUE(core::MadeBy(upgrade, Made(2, HelmStatus::kPendingUpgrade).record, "op"));
  EXPECT_FALSE(core::MadeBy(upgrade, Made(2, HelmStatus::kPendingUpgrade).record, "earlier"));
  EXPECT_FALSE(core::MadeBy(upgrade, Made(3, HelmStatus::kPendingUpgrade).record, "op"));

  const core::Attempt rollback{.revision = 2, .rollback_to = 1};
  Record record{.revision = 2, .description = "Rollback to 1", .deployed_at = Time(Seconds(1))};
  EXPECT_TRUE(core::MadeBy(rollback, record, ""));
  record.deployed_at += std::chrono::hours(1);
  EXPECT_FALSE(core::MadeBy(rollback, record, ""));
}

}  // namespace
}  // namespace belay::operations
