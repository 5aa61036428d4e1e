#include <fmt/format.h>

#include "agent/base/files.h"
#include "agent/base/subprocess.h"
#include "agent/kube/discovery.h"
#include "agent/kube/list.h"
#include "tests/integration/kube/cluster.h"

namespace belay::kube {
namespace {

using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;

absl::StatusOr<json> Review(const Client& client) {
  return client.Create({"authentication.k8s.io", "v1", "selfsubjectreviews"}, json::object());
}

std::string WhoAmI(const Client& client) {
  const absl::StatusOr<json> review = Review(client);
  return review.ok() ? Text(*review, "/status/userInfo/username") : review.status().ToString();
}

TEST_F(Cluster, ListsAndCountsAcrossPages) {
  for (const char* name : {"a", "b", "c", "d", "e"}) AddMap(name);
  ListOptions options{.label_selector = "test in (yes, no)", .page_size = 2};
  std::string names;
  const std::vector<json> items = ListAll(client(), maps_, options).value();
  for (const json& item : items) names += Text(item, "/metadata/name");
  EXPECT_EQ(names, "abcde");
  EXPECT_EQ(Count(client(), maps_.Named("absent")).value(), 0);
  ASSERT_TRUE(Eventually([&] { return client().Get(maps_.Named("kube-root-ca.crt")).ok(); }));
  EXPECT_EQ(Count(client(), maps_).value(), 6);

  EXPECT_EQ(Text(ListAll(client(), maps_.Named("c")).value().at(0), "/data/k"), "}\"");
  EXPECT_FALSE(ListAll(client(), maps_.Named("c"), {.metadata_only = true}).value().at(0).contains("data"));
  EXPECT_FALSE(client().GetMetadata(maps_.Named("c")).value().contains("data"));
  EXPECT_TRUE(ListAll(client(), maps_.Named("c,metadata.name!=x")).value().empty());
}

TEST_F(Cluster, WritesAreConditional) {
  const Target target = maps_.Named("a");
  const json first = AddMap("a");
  EXPECT_TRUE(absl::IsAlreadyExists(client().Create(target, {{"metadata", {{"name", "a"}}}}).status()));
  const json second = client().MergePatch(target, {{"data", {{"k", "2"}}}}).value();
  EXPECT_TRUE(absl::IsAborted(client().Update(target, first).status()));
  EXPECT_TRUE(absl::IsAborted(client().Delete(target, {.uid = "another"})));
  EXPECT_TRUE(absl::IsAborted(
      client().Delete(target, {.resource_version = Text(first, "/metadata/resourceVersion")})));
  EXPECT_OK(client().Update(target, second).status());
  EXPECT_OK(client().Delete(target, {.uid = Text(first, "/metadata/uid")}));
  EXPECT_EQ(client().Get(target).status(), absl::NotFoundError("configmaps \"a\" not found"));
}

TEST_F(Cluster, ADryRunChangesNothingAndApplyTakesFieldsOver) {
  const Target target = maps_.Named("a");
  const json wanted = {
      {"apiVersion", "v1"}, {"kind", "ConfigMap"}, {"metadata", {{"name", "a"}}}, {"data", {{"k", "é\n😀"}}}};
  EXPECT_OK(client().Create(target, wanted, {.dry_run = true}).status());
  const json before = AddMap("a");
  EXPECT_OK(client().Update(target, wanted, {.dry_run = true}).status());
  EXPECT_OK(client().MergePatch(target, wanted, {.dry_run = true}).status());
  EXPECT_OK(client().Apply(target, wanted, {.dry_run = true}).status());
  EXPECT_OK(client().Delete(target, {.dry_run = true}));
  EXPECT_EQ(client().Get(target).value(), before);
  EXPECT_EQ(Text(client().Apply(target, wanted).value(), "/data/k"), "é\n😀");
}

TEST_F(Cluster, ARefusedPatchDoesNotQuoteTheObject) {
  const Target secret{"", "v1", "secrets", ns_, "s"};
  ASSERT_OK(
      client().Create(secret, {{"metadata", {{"name", "s"}}}, {"data", {{"k", "aHVudGVyMg=="}}}}).status());
  const absl::Status status = client().MergePatch(secret, {{"immutable", "maybe"}}).status();
  EXPECT_TRUE(absl::IsInvalidArgument(status));
  EXPECT_THAT(Message(status), testing::Not(HasSubstr("aHVudGVyMg")));
}

TEST_F(Cluster, ActsWithAnotherIdentitysRights) {
  const Client ann = client().As({"ann é", {"team a"}, "7", {{"example.test/scope", {"x", "y"}}}});
  const json user = At(Review(ann).value(), "/status/userInfo");
  EXPECT_EQ(Text(user, "/username"), "ann é");
  EXPECT_EQ(Text(user, "/uid"), "7");
  EXPECT_THAT(Texts(user, "/groups"), testing::Contains("team a"));
  EXPECT_THAT(Texts(user, "/extra/example.test~1scope"), ElementsAre("x", "y"));
  EXPECT_TRUE(absl::IsPermissionDenied(ListAll(ann, maps_).status()));
  EXPECT_OK(ListAll(client(), maps_).status());
  EXPECT_EQ(
      At(Review(Client(ParseConfig(ann.RenderKubeconfig().value()).value())).value(), "/status/userInfo"),
      user);
}

TEST_F(Cluster, VerifiesTheServersCertificate) {
  Config config = client().config();
  config.tls_server_name = "kubernetes.default.svc";
  EXPECT_OK(Review(Client(config)).status());
  config.tls_server_name = "wrong.test";
  EXPECT_THAT(WhoAmI(Client(config)), HasSubstr("wrong.test"));
  config.tls_server_name = config.ca_pem = "";
  EXPECT_THAT(WhoAmI(Client(config)), HasSubstr("certificate"));
  config.insecure = true;
  EXPECT_OK(Review(Client(config)).status());
}

TEST_F(Cluster, DiscoveryOutlivesADeadApiService) {
  const std::string group = ns_ + ".test";
  Own({"apiregistration.k8s.io", "v1", "apiservices", "", "v1." + group},
      {{"spec",
        {{"group", group},
         {"version", "v1"},
         {"groupPriorityMinimum", 100},
         {"versionPriority", 1},
         {"service", {{"namespace", ns_}, {"name", "absent"}}}}}});
  DiscoveryCache cache(client());
  EXPECT_TRUE(
      absl::IsUnavailable(ReadLiveObject(client(), *cache.Get(), {"", "ConfigMap", ns_, "a"}).status()));
  ASSERT_TRUE(
      Eventually([&] { return cache.Refresh().ok() && cache.Get()->unavailable_groups.contains(group); }));
  const std::string uid = Text(AddMap("a"), "/metadata/uid");

  for (const Catalog& catalog : {*cache.Get(), Discover(client(), /*aggregated=*/false).value()}) {
    const Resource& scaler = catalog.resources.at({"autoscaling", "HorizontalPodAutoscaler"});
    EXPECT_EQ(scaler.version, "v2");
    EXPECT_THAT(scaler.versions, ElementsAre("v1", "v2"));
    EXPECT_TRUE(scaler.namespaced && scaler.verbs.contains("delete"));
    EXPECT_FALSE(catalog.resources.at({"", "Namespace"}).namespaced);
    EXPECT_EQ(catalog.Find({"apps", "Scale"}), nullptr);

    const auto read = [&](const ObjectRef& ref) { return ReadLiveObject(client(), catalog, ref); };
    EXPECT_EQ(read({"", "ConfigMap", ns_, "a"}).value().value().uid, uid);
    EXPECT_FALSE(read({"", "ConfigMap", ns_, "b"}).value());
    EXPECT_FALSE(read({"unknown.test", "Thing", ns_, "a"}).value());
    EXPECT_TRUE(absl::IsInvalidArgument(read({"", "ConfigMap", "", "a"}).status()));
    EXPECT_TRUE(absl::IsUnavailable(read({group, "Thing", ns_, "a"}).status()));
  }
  const Version version = ServerVersion(client()).value();
  EXPECT_THAT(version.text, testing::StartsWith(fmt::format("v{}.{}.", version.major, version.minor)));
}

class Login : public Cluster {
 protected:
  Config Anonymous() const { return {.server = client().server(), .ca_pem = client().config().ca_pem}; }
  std::string Account(const std::string& name) const {
    return fmt::format("system:serviceaccount:{}:{}", ns_, name);
  }

  std::string TokenFor(const std::string& name) const {
    const Target account{"", "v1", "serviceaccounts", ns_, name};
    EXPECT_OK(client().Create(account, {{"metadata", {{"name", name}}}}).status());
    return Text(client().Create(account.Sub("token"), json::object()).value(), "/status/token");
  }

  // Its plugin prints what Offer wrote last.
  Client WithPlugin() const {
    Config config = Anonymous();
    config.exec = ExecPlugin{.api_version = "v", .argv = {"cat", file_}, .interactive_mode = "Never"};
    return Client(config);
  }
  void Offer(const json& status) const {
    EXPECT_OK(WriteFileAtomically(
        file_, DumpJson({{"kind", "ExecCredential"}, {"apiVersion", "v"}, {"status", status}})));
  }

  Credentials CertificateFor(const std::string& user, const std::string& ca) const {
    const CommandResult made =
        belay::Run({.argv = {"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                             "ec_paramgen_curve:P-256", "-noenc", "-subj", "/CN=" + user, "-CA",
                             ca + "/ca.crt", "-CAkey", ca + "/ca.key", "-keyout", "key"},
                    .cwd = folder_.path()})
            .value();
    EXPECT_EQ(made.exit_code, 0) << made.err;
    return {.certificate_pem = made.out, .key_pem = ReadFile(folder_.path() / "key", 4096).value()};
  }

  const TempDir folder_ = TempDir::Create().value();
  const std::string file_ = folder_.path() / "credentials";
};

TEST_F(Login, FollowsARotatingTokenFile) {
  Config config = Anonymous();
  config.token_file = file_;
  const Client rotating(config);
  for (const char* name : {"one", "two"}) {
    ASSERT_OK(WriteFileAtomically(file_, TokenFor(name) + "\r\n"));
    EXPECT_EQ(WhoAmI(rotating), Account(name));
  }
  ASSERT_OK(WriteFileAtomically(file_, ""));
  EXPECT_EQ(WhoAmI(rotating), Account("two"));
}

TEST_F(Login, RunsThePluginAgainOnlyWhenItsTokenIsRefused) {
  const Client plugged = WithPlugin();
  Offer({{"token", "revoked"}});
  EXPECT_TRUE(absl::IsUnauthenticated(Review(plugged).status()));
  for (const char* name : {"one", "two"}) {
    Offer({{"token", TokenFor(name)}});
    EXPECT_EQ(WhoAmI(plugged), Account("one"));
  }
}

TEST_F(Login, PresentsAClientCertificateFromTheConfigOrAPlugin) {
  const char* variable = std::getenv("BELAY_TEST_CLIENT_CA_DIR");
  if (variable == nullptr) GTEST_SKIP() << "BELAY_TEST_CLIENT_CA_DIR is not set; scripts/test sets it";
  const std::string ca = std::filesystem::absolute(variable);
  Config config = Anonymous();
  config.credentials = CertificateFor("carol", ca);
  EXPECT_EQ(WhoAmI(Client(config)), "carol");

  const Client plugged = WithPlugin();
  for (const char* user : {"dave", "erin"}) {
    const Credentials issued = CertificateFor(user, ca);
    Offer({{"clientCertificateData", issued.certificate_pem},
           {"clientKeyData", issued.key_pem},
           {"expirationTimestamp", "2001-01-01T00:00:00Z"}});
    EXPECT_EQ(WhoAmI(plugged), user);
  }
}

}  // namespace
}  // namespace belay::kube
