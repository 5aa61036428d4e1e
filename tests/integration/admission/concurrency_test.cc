// The agent's threads below its API, all at work at once, for ThreadSanitizer to watch.
#include <fmt/format.h>

#include <atomic>

#include "agent/admission/config_reconciler.h"
#include "agent/admission/provenance.h"
#include "agent/admission/setup.h"
#include "agent/admission/webhook.h"
#include "agent/base/files.h"
#include "agent/base/subprocess.h"
#include "agent/base/time.h"
#include "agent/runtime/environment.h"
#include "agent/runtime/inventory_sync.h"
#include "agent/runtime/resources.h"
#include "agent/sources/sources.h"
#include "tests/integration/kube/cluster.h"

namespace belay::admission {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

constexpr std::string_view kClaimTemplate = R"(
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: "{{ .Release.Name }}"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
)";

class Guarded : public kube::Cluster {
 protected:
  void TearDown() override {
    if (IsSkipped()) return;
    for (const kube::Target& target :
         {kWebhookTarget, kBindingTarget, kWarningBindingTarget, kPolicyTarget, kParameterTarget})
      client().Delete(target).IgnoreError();
    Cluster::TearDown();
  }

  void WriteChart() const {
    std::filesystem::create_directories(chart_ + "/templates");
    ASSERT_OK(WriteFileAtomically(chart_ + "/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}"));
    ASSERT_OK(WriteFileAtomically(chart_ + "/templates/claim.yaml", kClaimTemplate));
  }

  CommandResult Helm(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), {"helm3", "--namespace", ns_});
    return belay::Run({.argv = std::move(arguments)}).value();
  }

  // Installs and upgrades a release, and tries to remove it first without consent and then with it.
  void LiveThrough(const ReleaseKey& key, runtime::Inventory& inventory,
                   AdmissionConfigReconciler& admission_config) const {
    const kube::Target claim = runtime::VolumeClaims().In(ns_).Named(key.name);
    for (int revision = 1; revision <= 2; ++revision)
      ASSERT_EQ(Helm({"upgrade", "--install", key.name, chart_}).exit_code, 0);
    ASSERT_OK(inventory.Refresh(key));
    ASSERT_OK(admission_config.AwaitSettled());
    EXPECT_EQ(inventory.Known(key)->level, Level::kProtected);
    EXPECT_NE(Helm({"uninstall", key.name}).exit_code, 0);
    EXPECT_THAT(Message(client().Delete(claim)), HasSubstr("belay refused"));

    const Permit permit{
        .release = key, .expires = Now() + 10min, .install = inventory.Known(key)->Newest()->record.install};
    ASSERT_OK(client().Create(runtime::Permits(ns_), runtime::ToJson(permit)).status());
    ASSERT_OK(inventory.Refresh(key));
    ASSERT_OK(admission_config.AwaitSettled());
    EXPECT_TRUE(kube::Eventually([&] { return Helm({"uninstall", key.name}).exit_code == 0; }));
    EXPECT_TRUE(kube::Eventually([&] { return !inventory.Known(key)->HasRecords(); }));
    EXPECT_TRUE(kube::Eventually([&] { return absl::IsNotFound(client().Get(claim).status()); }));
  }

  const TempDir folder_ = TempDir::Create().value();
  const std::string chart_ = folder_.path() / "chart";
};

TEST_F(Guarded, ReleasesAreJudgedWhileOthersChangeAndAreRead) {
  WriteChart();
  telemetry::Metrics metrics;
  const auto journal = journal::Journal::Open({.dir = folder_.path() / "state"}).value();
  kube::DiscoveryCache discovery(client());
  const auto environment = runtime::MakeEnvironment(client(), discovery, *journal, metrics);
  runtime::Inventory inventory(*environment, runtime::kDefaultKeptRevisions);
  sources::AddAll(inventory, client(), discovery, {});
  ASSERT_OK(InstallCrds(client(), {}));
  ASSERT_OK(discovery.Refresh());
  ASSERT_OK(inventory.RefreshRules(""));
  runtime::InventorySync sync(client(), inventory, discovery);
  ASSERT_TRUE(sync.WaitUntilSynced({}));

  // The reconciler needs the server's port, and the server needs the reconciler's webhook.
  const auto identity = http::ServerIdentity::Open(folder_.path(), {"127.0.0.1"}, 1h, Now()).value();
  std::atomic<Webhook*> serving = nullptr;
  auto server =
      http::Server::Start({.listen = "127.0.0.1:0", .handler_threads = 8, .tls = identity->key_pair()},
                          [&](const http::Request& request, const http::Reply& reply) {
                            Webhook* webhook = serving;
                            webhook ? webhook->Handle(request, reply) : reply({.status = 503});
                          })
          .value();
  const Placement placement{.owner_references = EnsureOwner(client(), "").value(),
                            .webhook_url = fmt::format("https://127.0.0.1:{}", server->port()),
                            .webhook_token = "token"};
  AdmissionConfigReconciler admission_config(client(), inventory, discovery, metrics, placement,
                                             /*audit=*/false, identity->ca_bundle());
  const Provenance provenance(client(), inventory, placement, identity->ca_bundle());
  const auto policy_control =
      inventory.SetPolicyControl({std::bind_front(&AdmissionConfigReconciler::Settle, &admission_config),
                                  std::bind_front(&AdmissionConfigReconciler::Pass, &admission_config)});
  Webhook webhook(inventory, metrics);
  serving = &webhook;
  EXPECT_TRUE(kube::Eventually([&] { return admission_config.fault().empty(); })) << admission_config.fault();
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(200ms)) {
        for (const ReleaseSnapshot& snapshot : inventory.All())
          EXPECT_OK(inventory.Refresh(snapshot.release->key));
        EXPECT_TRUE(sync.watching());
        EXPECT_THAT(journal->Verify().value().problems, testing::IsEmpty());
        EXPECT_OK(server->SetKeyPair(identity->key_pair()));
      }
    });
    std::vector<std::jthread> users;
    for (const char* name : {"a", "b", "c"})
      users.emplace_back([&, name] { LiveThrough({ns_, name}, inventory, admission_config); });
  }
  server.reset();
  EXPECT_EQ(
      std::ranges::count(journal->LoadReleases().value(), ns_, [](const Release& r) { return r.key.ns; }), 3);
}

}  // namespace
}  // namespace belay::admission
