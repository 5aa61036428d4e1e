// What the command line reads: arguments, charts and values.
#include <gmock/gmock.h>

#include <fstream>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/cli/arguments.h"
#include "agent/cli/chart.h"

namespace belay::cli {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Key;
using testing::UnorderedElementsAre;
using Words = std::vector<std::string>;

Invocation Parse(const Words& words) {
  auto parsed = ParseArguments("belay", words);
  if (const auto* reply = std::get_if<Reply>(&parsed)) throw std::runtime_error(reply->text);
  return std::get<Invocation>(parsed);
}

TEST(Arguments, GlobalFlagsGoAnywhereAndTheLastWins) {
  const Invocation parsed = Parse({"-n", "a", "--context=c", "status", "-ojson", "db", "-n=shop"});
  EXPECT_EQ(parsed.options.name, "db");
  EXPECT_EQ(parsed.options.global.ns, "shop");
  EXPECT_EQ(parsed.options.global.output, "json");
  EXPECT_EQ(parsed.options.global.kube.context, "c");
}

TEST(Arguments, AReleaseMayBeNamedLikeACommand) {
  EXPECT_EQ(Parse({"history", "delete"}).options.name, "delete");
  EXPECT_EQ(Parse({"status", "agent"}).options.name, "agent");
  EXPECT_EQ(Parse({"operations", "list", "cancel"}).options.name, "cancel");
}

TEST(Arguments, RepeatedFlagsTakeOneWholeWordEach) {
  const Options options = Parse({"apply", "--set", "a=1,b={x,y}", "db", "--set=[c,d]", "-f", "-", "./chart",
                                 "-f", "a,b.yaml", "--version", "1.10", "--set-string", "n= -1"})
                              .options;
  EXPECT_THAT(options.change.set, ElementsAre("a=1,b={x,y}", "[c,d]"));
  EXPECT_THAT(options.change.set_string, ElementsAre("n= -1"));
  EXPECT_THAT(options.change.values_files, ElementsAre("-", "a,b.yaml"));
  EXPECT_EQ(options.change.chart.chart, "./chart");
  EXPECT_EQ(options.change.chart.version, "1.10");
}

TEST(Arguments, ExportsOutputIsAFile) {
  const Options options = Parse({"journal", "export", "--output", "backup"}).options;
  EXPECT_EQ(options.journal.file, "backup");
  EXPECT_EQ(options.global.output, "");
}

TEST(Arguments, OnlyTheAgentLogsBelowWarnings) {
  const Options agent = Parse({"agent", "--state-dir", "/a b", "--mode", "audit"}).options;
  EXPECT_TRUE(agent.agent.audit);
  EXPECT_EQ(agent.agent.state_dir, "/a b");
  EXPECT_EQ(agent.log_level, "info");
  EXPECT_EQ(Parse({"status"}).options.log_level, "warn");
}

TEST(Arguments, BadUsageNamesItsCause) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "Usage"},
      {{"journal"}, "verify"},
      {{"frobnicate"}, "frobnicate"},
      {{"recover"}, "NAME"},
      {{"recover", "--db"}, "dash"},
      {{"recover", "--", "-db"}, "dash"},
      {{"recover", ""}, "empty"},
      {{"recover", "db", "-A"}, "-n"},
      {{"status", "-n", "-x"}, "dash"},
      {{"status", "-o", "wide"}, "json|yaml"},
      {{"status", "--as-group", "g"}, "--as"},
      {{"diff", "db", "one"}, "whole number"},
      {{"rollback", "db", "--version", "2"}, "--version"},
      {{"permit", "db", "--for", "soon"}, "duration"},
      {{"permit", "db", "--object", "data"}, "Kind/name"},
      {{"permit", "db", "--reason", "\xff"}, "UTF-8"},
      {{"apply", "db", "c", "-f", "-", "--username", "u", "--password-stdin"}, "only once"},
  };
  for (const auto& [words, cause] : cases) {
    const auto parsed = ParseArguments("belay", words);
    const auto* reply = std::get_if<Reply>(&parsed);
    ASSERT_NE(reply, nullptr) << testing::PrintToString(words);
    EXPECT_EQ(reply->exit, Exit::kUsage);
    EXPECT_THAT(reply->text, HasSubstr(cause));
  }
}

TEST(Arguments, HelpNamesTheProgramAsInvoked) {
  const auto reply = std::get<Reply>(ParseArguments("kubectl belay", {"journal", "import", "--help"}));
  EXPECT_EQ(reply.exit, Exit::kDone);
  EXPECT_THAT(reply.text, HasSubstr("Usage: kubectl belay journal import"));
}

TEST(Words, Durations) {
  EXPECT_EQ(*ParseDuration("1h30m"), Seconds(5400));
  EXPECT_EQ(*ParseDuration("1d1s"), Seconds(86401));
  for (const char* bad : {"", "10", "0s", "-5m", "1d-5m", "inf", "d", "500ms", "99999999999d"}) {
    EXPECT_FALSE(ParseDuration(bad).ok()) << bad;
  }
}

TEST(Words, Objects) {
  EXPECT_EQ(ToString(*ParseObject("PVC/shop/data")), "PersistentVolumeClaim shop/data");
  EXPECT_EQ(ToString(*ParseObject("namespaces/shop")), "Namespace shop");
  EXPECT_EQ(ToString(*ParseObject("Widget/a.b")), "Widget a.b");
  for (const char* bad : {"pvc", "pvc/", "pvc//data", "a/b/c/d"}) EXPECT_FALSE(ParseObject(bad).ok()) << bad;
}

TEST(Completion, FollowsTheGrammar) {
  const auto complete = [](const Words& words) { return CompleteArguments(words); };
  EXPECT_THAT(complete({"d"}).candidates, ElementsAre("delete", "diff", "doctor"));
  EXPECT_THAT(complete({"-n", "status", "journal", ""}).candidates,
              ElementsAre("backup", "backups", "export", "import", "restore", "verify"));
  EXPECT_THAT(complete({"status", "-o", ""}).candidates, ElementsAre("json", "yaml"));
  EXPECT_THAT(complete({"completion", "z"}).candidates, ElementsAre("zsh"));
  EXPECT_THAT(complete({"delete", "db", "--name"}).candidates, ElementsAre("--namespace", "--namespaces"));
  EXPECT_THAT(complete({"journal", "export", "--output", ""}).candidates, IsEmpty());

  Completion release = complete({"--context=c", "apply", "--wait", "-nshop", ""});
  EXPECT_TRUE(release.releases);
  EXPECT_EQ(release.values["--namespace"], "shop");
  EXPECT_EQ(release.values["--context"], "c");
  EXPECT_FALSE(complete({"apply", "db", ""}).releases);
}

class Charts : public testing::Test {
 protected:
  std::string Write(const fs::path& name, const std::string& bytes = "") {
    const fs::path path = folder_.path() / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  std::string Folder() {
    return fs::path(Write("chart/Chart.yaml", "name: a\nversion: 1.10\n")).parent_path();
  }

  absl::StatusOr<v1::Chart> Load(const ChartOptions& options) {
    return LoadChart(options, {folder_.path() / "repositories.yaml", folder_.path() / "registry.json"});
  }

  std::string Error(const ChartOptions& options) { return Message(Load(options).status()); }

  const TempDir folder_ = *TempDir::Create();
};

TEST_F(Charts, AFolderLeavesOutWhatHelmIgnores) {
  Write("chart/.helmignore", "\xef\xbb\xbf*.bak\r\n# a comment\r\n  build/ \r\n/top\r\n");
  for (const char* name : {"templates/a.yaml", "templates/.swap", "templates/a.bak", "build/x", "files/build",
                           "top", "files/top", ".git/HEAD"}) {
    Write(fs::path("chart") / name);
  }
  fs::create_directory_symlink(fs::path(Write("library/Chart.yaml")).parent_path(),
                               folder_.path() / "chart/linked");
  EXPECT_THAT(Load({.chart = Folder() + "/"})->folder().files(),
              UnorderedElementsAre(Key("Chart.yaml"), Key(".helmignore"), Key("templates/a.yaml"),
                                   Key("files/build"), Key("files/top"), Key("linked/Chart.yaml")));
}

TEST_F(Charts, OversizedInputIsRefused) {
  const std::string big = Write("chart/big");
  fs::resize_file(big, kMaxChartBytes + 1);
  EXPECT_THAT(Error({.chart = Folder()}), HasSubstr("16 MiB"));
  EXPECT_THAT(Error({.chart = big}), HasSubstr("16 MiB"));
  EXPECT_THAT(Message(LoadValues({big}).status()), HasSubstr("8 MiB"));
  Write("chart/.helmignore", "big");
  EXPECT_TRUE(Load({.chart = Folder()}).ok());
}

TEST_F(Charts, TooManyEntriesAndAnOversizedChartFileAreRefused) {
  const fs::path first = Write("chart/files/0");
  for (int i = 1; i <= kMaxChartEntries; ++i)
    fs::create_hard_link(first, first.parent_path() / std::to_string(i));
  EXPECT_THAT(Error({.chart = Folder()}), HasSubstr("more than 20000 files and folders"));
  fs::resize_file(folder_.path() / "chart/Chart.yaml", (1 << 20) + 1);
  EXPECT_THAT(Error({.chart = folder_.path() / "chart"}), HasSubstr("limit of 1048576 bytes"));
}

TEST_F(Charts, BadSourcesNameTheCause) {
  EXPECT_THAT(Error({.chart = folder_.path()}), HasSubstr("Chart.yaml"));
  EXPECT_THAT(Error({.chart = "./absent"}), HasSubstr("not a file or folder"));
  EXPECT_THAT(Error({.chart = "absent/app"}), HasSubstr("no repository named absent"));
  EXPECT_THAT(Error({.chart = Write("notes.tgz", "text")}), HasSubstr("packaged chart"));
  EXPECT_THAT(Error({.chart = Folder(), .version = "2.0"}), HasSubstr("not version 2.0"));
  EXPECT_TRUE(Load({.chart = Folder(), .version = "1.10"}).ok());
  fs::create_directory_symlink(".", folder_.path() / "chart/loop");
  EXPECT_THAT(Error({.chart = Folder()}), HasSubstr("loop"));
}

TEST_F(Charts, ASavedRepositoryBringsItsLoginAndCa) {
  Write("repositories.yaml",
        "repositories:\r\n- {name: other, url: 'https://other.test'}\r\n"
        "- {name: ours, url: 'https://ours.test', username: u, password: 007, caFile: " +
            Write("ca.pem", "PEM") + "}\r\n");
  const v1::RepositoryChart chart = Load({.chart = "ours/db", .version = "^1"})->repository();
  EXPECT_THAT(Words({chart.url(), chart.name(), chart.version(), chart.access().username(),
                     chart.access().password(), chart.access().ca_certificates()}),
              ElementsAre("https://ours.test", "db", "^1", "u", "007", "PEM"));
}

TEST_F(Charts, ARegistryLoginGoesOnlyToItsHost) {
  Write("registry.json", R"({"auths": {"ours.test:5000": {"auth": "dTpwOnE="}}})");
  EXPECT_EQ(Load({.chart = "oci://ours.test:5000/db"})->oci().access().password(), "p:q");
  EXPECT_EQ(Load({.chart = "oci://ours.test/db"})->oci().access().password(), "");
}

TEST_F(Charts, ValuesKeepTheirBytes) {
  const std::string bytes = "\xef\xbb\xbfv: \"1.10\" # note\r\n";
  EXPECT_THAT(*LoadValues({Write("a", bytes), Write("b")}), ElementsAre(bytes, ""));
}

}  // namespace
}  // namespace belay::cli
