#include "agent/kube/config.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/kube/client.h"
#include "agent/kube/object.h"

namespace belay::kube {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr const char* kClean = R"(current-context: main
contexts:
- name: main
  context: {cluster: c, user: u, namespace: team}
clusters:
- name: c
  cluster:
    server: https://example.test:6443/
    certificate-authority-data: Q0E=
users:
- name: u
  user:
    token: "007"
)";

std::string Edited(const std::string& from, const std::string& to) {
  return absl::StrReplaceAll(kClean, {{from, to}});
}
std::string WithUser(const std::string& fields) { return Edited("token: \"007\"", fields); }
std::string Rendered(const std::string& text) {
  return Client(ParseConfig(text).value()).RenderKubeconfig().value();
}

TEST(Kubeconfig, EveryWayOfSavingItGivesTheSameResult) {
  const Config clean = ParseConfig(kClean).value();
  EXPECT_EQ(clean.server, "https://example.test:6443");
  EXPECT_EQ(clean.ca_pem, "CA");
  EXPECT_EQ(clean.credentials.token, "007");
  EXPECT_EQ(clean.ns, "team");

  std::string utf16 = "\xFF\xFE";
  for (const char byte : Edited("\n", "\r\n")) utf16 += {byte, '\0'};
  const std::string text = kClean;
  for (const std::string& variant : {
           Edited("\n", "\r\n"),
           "\xEF\xBB\xBF" + text,
           "\xEF\xBB\xBF" + Rendered(kClean),
           utf16,
           text.substr(0, text.size() - 1),
           "# comment\n---\n" + Edited("\n", " # comment\n") + "---\n, x\n",
           Edited("https://", ""),
           Edited("Q0E=", "|\n      Q0\n      E="),
           WithUser("token: 007"),
           WithUser("token: |\n      007"),
           WithUser("token: old\n    token: '007'"),
           "x: &x {token: '007'}\ny: &y {token: no}\n" + WithUser("<<: [*x, *y]"),
           "x: &x {token: no}\n" + WithUser("<<: *x\n    token: '007'"),
           "x: &x {token: '007'}\n" + WithUser("token: no\n    <<: *x"),  // As in kubectl.
           Rendered(kClean),
       }) {
    ASSERT_EQ(ParseConfig(variant).status(), absl::OkStatus()) << variant;
    EXPECT_EQ(Rendered(variant), Rendered(kClean)) << variant;
  }
}

TEST(Kubeconfig, ARefusalNamesItsCause) {
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 40; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no current-context"},
      {"words", "not a YAML map"},
      {"a: [", "not valid YAML at line 2"},
      {"a: &a [*a]", "or one that contains it"},
      {std::string(100'000, '['), "more than 200 levels of nesting"},
      {bomb, "expands past the limit of 32 MiB"},
      {std::string(9 << 20, '#'), "longer than the limit of 8388608 bytes"},
      {"users: {a: b}", "users must be a list"},
      {WithUser("token: \"007"), "end of stream while scanning a quoted scalar"},
      {std::string(kClean) + "- name: u\n", "user \"u\" is defined twice"},
      {Edited("user: u,", "user: v,"), "no user \"v\""},
      {Edited("Q0E=", "'***'"), "not base64"},
      {Edited("https:", "file:"), "https or http"},
      {Edited("Q0E=", "Q0E=\n    insecure-skip-tls-verify: yes"), "has both"},
      {WithUser("client-key-data: Q0E="), "go together"},
      {WithUser("as-groups: [a]"), "need a user"},
      {WithUser("auth-provider: {name: gcp}"), "not supported"},
      {WithUser("tokenFile: token"), "may not"},
      {WithUser("client-key: key"), "may not"},
      {WithUser("exec: {command: x, apiVersion: y}"), "may not"},
  };
  for (const auto& [text, cause] : cases) EXPECT_THAT(Message(ParseConfig(text).status()), HasSubstr(cause));
}

TEST(Kubeconfig, ImpersonationSurvivesRendering) {
  const Config config =
      ParseConfig(Rendered(WithUser("{as: ann, as-uid: 7, as-groups: [a, b], as-user-extra: {k/x: [v]}}")))
          .value();
  ASSERT_TRUE(config.impersonate);
  EXPECT_EQ(config.impersonate->user, "ann");
  EXPECT_EQ(config.impersonate->uid, "7");
  EXPECT_THAT(config.impersonate->groups, ElementsAre("a", "b"));
  EXPECT_THAT(config.impersonate->extra.at("k/x"), ElementsAre("v"));
  EXPECT_FALSE(Client(config).As({}).RenderKubeconfig().ok());
}

TEST(Kubeconfig, NoCredentialsGoOverPlainHttp) {
  EXPECT_EQ(ParseConfig(Edited("https:", "http:")).value().credentials.token, "");
}

class KubeconfigFiles : public testing::Test {
 protected:
  KubeconfigFiles() {
    Set("HOME", folder_.path());
    Set("KUBECONFIG", "");
    Set("KUBERNETES_SERVICE_HOST", "");
  }
  ~KubeconfigFiles() override {
    for (const auto& [name, value] : saved_) setenv(name.c_str(), value.c_str(), 1);
  }

  void Set(const std::string& name, const std::string& value) {
    const char* before = std::getenv(name.c_str());
    saved_.try_emplace(name, before == nullptr ? "" : before);
    setenv(name.c_str(), value.c_str(), 1);
  }

  std::string Write(const std::string& name, const std::string& text) const {
    const std::filesystem::path path = folder_.path() / name;
    std::filesystem::create_directories(path.parent_path());
    EXPECT_EQ(WriteFileAtomically(path, text), absl::OkStatus());
    return path;
  }

  absl::StatusOr<Credentials> FromPlugin(const std::string& script) const {
    Config config = ParseConfig(kClean).value();
    config.exec = ExecPlugin{.api_version = "v", .argv = {"sh", "-c", script}, .interactive_mode = "Never"};
    return Client(config).CurrentCredentials();
  }

  const TempDir folder_ = TempDir::Create().value();
  std::map<std::string, std::string> saved_;
};

TEST_F(KubeconfigFiles, TheFlagBeatsTheVariableWhichBeatsHomeWhichBeatsThePod) {
  const ConfigOptions options{.service_account = folder_.path()};
  EXPECT_THAT(Message(LoadConfig(options).status()), HasSubstr("--kubeconfig"));

  Set("KUBERNETES_SERVICE_HOST", "::1");
  Set("KUBERNETES_SERVICE_PORT", "443");
  Write("ca.crt", "CA");
  Write("namespace", "pod");
  Write("token", "mounted\n");
  const Config pod = LoadConfig(options).value();
  EXPECT_EQ(pod.server, "https://[::1]:443");
  EXPECT_EQ(pod.ns, "pod");
  EXPECT_EQ(Client(pod).CurrentCredentials().value().token, "mounted");

  Write(".kube/config", Edited("team", "home"));
  EXPECT_EQ(LoadConfig(options).value().ns, "home");
  Set("KUBECONFIG", Write("listed", Edited("team", "listed")));
  EXPECT_EQ(LoadConfig(options).value().ns, "listed");
  EXPECT_EQ(LoadConfig({.kubeconfig = Write("flag", Edited("team", "flag"))}).value().ns, "flag");
  EXPECT_THAT(Message(LoadConfig({.kubeconfig = folder_.path() / "absent"}).status()), HasSubstr("/absent"));
}

TEST_F(KubeconfigFiles, TheFirstFileWinsAndPathsStartAtTheirOwnFile) {
  const std::string first = Write("a/config", R"(current-context: other
contexts: [{name: other, context: {cluster: c, user: u}}]
users: [{name: u, user: {tokenFile: token}}])");
  const std::string second = Write("b/config", Edited("-data: Q0E=", ": ca.crt"));
  Write("a/token", "first");
  Write("b/ca.crt", "second");
  Set("KUBECONFIG", fmt::format("{0}::{0}.absent:{1}:{2}", first, Write("empty", ""), second));
  const Config config = LoadConfig().value();
  EXPECT_EQ(config.ns, "default");
  EXPECT_EQ(config.ca_pem, "second");
  EXPECT_EQ(Client(config).CurrentCredentials().value().token, "first");
  EXPECT_EQ(LoadConfig({.context = "main"}).value().ns, "team");
  EXPECT_THAT(Message(LoadConfig({.context = "typo"}).status()), HasSubstr("no context \"typo\""));
}

TEST_F(KubeconfigFiles, APluginGetsItsArgumentsAndTheClusterAndRunsAgainOnceExpired) {
  const std::string plugin = Write("plugin", R"sh(#!/bin/sh
cd "$(dirname "$0")"; echo "$KUBERNETES_EXEC_INFO" >info; printf x >>runs
printf '{"kind":"ExecCredential","apiVersion":"v","status":{"token":"%s","expirationTimestamp":"%s"}}' \
  "$1$SUFFIX$(cat runs)" "$(cat expiry)")sh");
  std::filesystem::permissions(plugin, std::filesystem::perms::owner_all);
  const std::string text = absl::StrReplaceAll(
      WithUser("exec: {apiVersion: v, command: ./plugin, args: [t], env: [{name: SUFFIX, value: '-'}],"
               " provideClusterInfo: true, interactiveMode: Never}"),
      {{"Q0E=",
        "Q0E=\n    extensions: [{name: client.authentication.k8s.io/exec, extension: {count: 1, s: '1'}}]"}});
  const Client client(LoadConfig({.kubeconfig = Write("config", text)}).value());
  Write("expiry", "2001-01-01T00:00:00Z");
  EXPECT_EQ(client.CurrentCredentials().value().token, "t-x");
  Write("expiry", "2999-01-01T00:00:00Z");
  EXPECT_EQ(client.CurrentCredentials().value().token, "t-xx");
  EXPECT_EQ(client.CurrentCredentials().value().token, "t-xx");
  const nlohmann::json info = ParseJson(ReadFile(folder_.path() / "info", 4096).value()).value();
  EXPECT_EQ(Text(info, "/spec/cluster/server"), "https://example.test:6443");
  EXPECT_EQ(DumpJson(At(info, "/spec/cluster/config")), R"({"count":1,"s":"1"})");
}

TEST_F(KubeconfigFiles, APluginsFailureIsExplainedWithoutItsOutput) {
  EXPECT_EQ(Message(FromPlugin("echo hunter2; exit 4").status()), "exec plugin sh: exit status 4");
  EXPECT_EQ(Message(FromPlugin("echo hunter2").status()),
            "exec plugin sh: it printed no ExecCredential of v");
  EXPECT_THAT(Message(FromPlugin(R"(echo '{"kind":"ExecCredential","apiVersion":"v"}')").status()),
              HasSubstr("must print a token"));
}

TEST(Target, NamesStayInsideTheirSegment) {
  const Target roles{"rbac.authorization.k8s.io", "v1", "roles", "ns"};
  EXPECT_EQ(PathOf(roles.Named("a:b?c#d é")).value(),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/ns/roles/a%3Ab%3Fc%23d%20%C3%A9");
  EXPECT_EQ(PathOf(TargetFor({"", "v1", "Node", "nodes"}, {"", "Node", "ns", "n"}).Sub("status")).value(),
            "/api/v1/nodes/n/status");
  for (const char* name : {".", "..", "a/b", "%2e%2e"}) {
    EXPECT_FALSE(PathOf(roles.Named(name)).ok()) << name;
    EXPECT_FALSE(PathOf(roles.In(name)).ok()) << name;
  }
  EXPECT_FALSE(PathOf(roles.Sub("status")).ok());
  EXPECT_EQ(EncodeQuery({{"a", ""}, {"b", "x=1&watch"}, {"c", "+"}}), "?b=x%3D1%26watch&c=%2B");
  EXPECT_EQ(NameSelector("a,b=c"), R"(metadata.name=a\,b\=c)");
}

TEST(LiveObjects, CarryHelmsMarks) {
  const LiveObject live = ToLiveObject(ParseJson(R"({"metadata": {"name": "n", "namespace": "ns", "uid": "u",
      "deletionTimestamp": "2024-01-01T00:00:00Z", "finalizers": ["f"],
      "ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "o"}],
      "annotations": {"meta.helm.sh/release-name": "r", "meta.helm.sh/release-namespace": "rn",
        "helm.sh/resource-policy": " Keep", "helm.sh/hook": "pre-delete, Post-Install",
        "belay.dev/allow-delete": "true"}}})")
                                           .value(),
                                       {"", "Pod"});
  EXPECT_EQ(ToString(live.ref), "Pod ns/n");
  EXPECT_EQ(ToString(live.mark.value()), "rn/r");
  EXPECT_TRUE(live.terminating && live.keep && live.allow_delete);
  EXPECT_THAT(live.hook_events, ElementsAre("pre-delete", "post-install"));
  EXPECT_THAT(live.finalizers, ElementsAre("f"));
  EXPECT_EQ(live.owners.at(0).ref, (ObjectRef{"apps", "StatefulSet", "ns", "db"}));
}

TEST(LiveObjects, AnyShapeIsTolerated) {
  for (const char* text :
       {"null", "7", "[]", R"({"metadata": []})",
        R"({"metadata": {"name": 1, "annotations": "x", "ownerReferences": [3], "finalizers": "f"}})"}) {
    const LiveObject live = ToLiveObject(ParseJson(text).value(), {"", "Pod"});
    EXPECT_TRUE(live.ref.name.empty() && !live.mark && live.owners.empty() && live.finalizers.empty())
        << text;
  }
  const nlohmann::json value = ParseJson(R"({"a/b": [4, true]})").value();
  EXPECT_EQ(Number(value, "/a~1b/0"), 4);
  EXPECT_TRUE(Flag(value, "/a~1b/1"));
  for (const char* pointer : {"/a~1b/2", "/a~1b/-1", "/a~1b/0/x", "/", "a", "/~"}) {
    EXPECT_TRUE(At(value, pointer).is_null()) << pointer;
  }
}

}  // namespace
}  // namespace belay::kube
