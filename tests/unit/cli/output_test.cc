// What the command line prints.
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include "agent/cli/progress.h"
#include "agent/cli/render.h"
#include "agent/cli/terminal.h"

namespace belay::cli {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

template <typename T>
T Proto(const std::string& text) {
  T message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

TEST(Text, NothingThatATerminalObeysIsPrintedRaw) {
  EXPECT_EQ(Printable("a\x1b[2J\r\n\t\x7f"), R"(a\x1b[2J\x0d\n\x09\x7f)");
  EXPECT_EQ(Printable("\xc2\x9b \x9b \xc0\x9b \xe2\x82"), R"(\x9b \x9b \xc0\x9b \xe2\x82)");
  EXPECT_EQ(Printable(std::string({'\xe2', '\x80', '\xae'})), "\\u202e");
  EXPECT_EQ(Printable("größe 🧗"), "größe 🧗");
  EXPECT_EQ(Indented("a\tb\r\nc\n", "> "), "> a\tb\\x0d\n> c\n");
}

TEST(Text, TablesAlignByCharactersAndKeepTheirColumns) {
  Table table({"A", "B"});
  table.Add({"größe", ""});
  table.Add({"x", "1"});
  EXPECT_EQ(table.Take(), "A       B\ngröße\nx       1\n");
  table.Add({"y", "2"});
  EXPECT_EQ(table.Take(), "y       2\n");
}

TEST(Documents, YamlKeepsTypes) {
  const auto history = Proto<v1::GetHistoryResponse>(R"(revisions {
    revision: 2 status: "deployed" good: true chart: "no" chart_version: "1.10" description: "a: b\n\xc2\x85" })");
  EXPECT_EQ(*Serialize(history, "yaml"), R"(revisions:
- revision: 2
  status: deployed
  presence: ""
  good: true
  chart: "no"
  chartVersion: "1.10"
  appVersion: ""
  description: "a: b\n\x85"
  incarnation: ""
events: []
notice: ""
)");
  EXPECT_EQ(*Serialize(v1::PlanResponse(), "yaml"), "{}\n");
}

TEST(Documents, JsonPrintsDefaults) {
  EXPECT_EQ(*Serialize(v1::ListReleasesResponse(), "json"),
            "{\n  \"releases\": [],\n  \"nextPageToken\": \"\",\n  \"notice\": \"\"\n}\n");
}

TEST(Render, APlanShowsStepsChangesAndWarnings) {
  const auto plan = Proto<v1::Plan>(R"(
    summary: "upgrade shop/db" steps { what: "unlock" why: "its writer is gone" } steps { what: "upgrade" }
    changes { object { kind: "CustomResourceDefinition" name: "a.b" } kind: KIND_REMOVED data: true instances: 1 }
    changes { object { kind: "Service" namespace: "shop" name: "db" } kind: KIND_CHANGED diff: "@@ -1 +1 @@\n-a\n+b\n" }
    warnings: "nearly\nfull")");
  EXPECT_EQ(RenderPlan(plan, true, {}), R"(Plan: upgrade shop/db
  1. unlock
       its writer is gone
  2. upgrade

Changes:
  - remove CustomResourceDefinition a.b [data] (1 instance)
  ~ change Service shop/db
      @@ -1 +1 @@
      -a
      +b

Warning: nearly
         full
)");
  EXPECT_THAT(RenderPlan(plan, true, {.colored = true}),
              AllOf(HasSubstr("\x1b[31m-a\x1b[0m"), HasSubstr("\x1b[32m+b")));
  EXPECT_THAT(RenderPlan(plan, false, {}), Not(HasSubstr("@@")));
}

TEST(Render, AReleaseNamesItsRemedyAndCannotDriveTheTerminal) {
  const auto release = Proto<v1::Release>(R"(
    namespace: "shop" name: "db\x1b" chart: "\x1b" problem: "locked\x1b" remedy: "belay recover db\x1b"
    data_objects { name: "\x1b" } permits { name: "\x1b" reason: "\x1b" })");
  EXPECT_THAT(RenderRelease(release, {}), AllOf(HasSubstr("Run: belay recover db"), Not(HasSubstr("\x1b"))));
}

TEST(Progress, AReplayAddsOnlyWhatIsNew) {
  testing::internal::CaptureStdout();
  ProgressView view{Output(stdout)};
  view.Update(Proto<v1::Operation>(R"(id: "1" plan { summary: "s" } progress { message: "a" })"));
  view.Update(Proto<v1::Operation>(R"(id: "1" progress { message: "a" })"));
  view.ExpectReplay();
  view.Update(Proto<v1::Operation>(
      R"(id: "1" state: STATE_FAILED progress [{message: "a"}, {message: "a"}, {message: "b"}])"));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "- a\n- a\n- b\n");
  EXPECT_EQ(view.operation().progress_size(), 3);
  EXPECT_EQ(view.operation().plan().summary(), "s");
  EXPECT_TRUE(IsFinal(view.operation()));
}

}  // namespace
}  // namespace belay::cli
