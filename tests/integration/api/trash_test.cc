// The trash's rules that need more than the core: a Namespace's state, and the journal's copies.
#include "agent/base/files.h"
#include "agent/operations/restore/draft.h"
#include "agent/trash/copy_format.h"
#include "agent/trash/volume_marks.h"
#include "agent/trash/volume_reconciler.h"
#include "tests/integration/kube/cluster.h"

namespace belay::trash {
namespace {

class TrashParts : public kube::Cluster {
 protected:
  void SetUp() override {
    Cluster::SetUp();
    if (IsSkipped()) return;
    environment_ = runtime::MakeEnvironment(client(), discovery_.emplace(client()), *journal_, metrics_);
    ASSERT_OK(inventory_.emplace(*environment_, 10).Load());
  }

  const ReleaseKey key_{ns_, "db"};
  const ObjectRef claim_ = ClaimRef(ns_, "db");
  const TempDir folder_ = TempDir::Create().value();
  const std::unique_ptr<journal::Journal> journal_ =
      journal::Journal::Open({.dir = folder_.path() / "journal"}).value();
  telemetry::Metrics metrics_;
  std::optional<kube::DiscoveryCache> discovery_;
  std::unique_ptr<runtime::Environment> environment_;
  std::optional<runtime::Inventory> inventory_;
};

TEST_F(TrashParts, AClaimInATerminatingNamespaceKeepsItsMarkWhenTheTrashIsTurnedOff) {
  const kube::Target claims = runtime::VolumeClaims().In(ns_);
  json claim = json::parse(R"({"metadata": {"name": "db", "finalizers": ["example.com/hold"]},
      "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}})");
  const std::string uid = Text(client().Create(claims, claim).value(), "/metadata/uid");
  json volume = json::parse(R"({"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1"},
      "csi": {"driver": "none.example.com", "volumeHandle": "none"}}})");
  volume["spec"]["claimRef"] = {{"namespace", ns_}, {"name", "db"}, {"uid", uid}};
  Own(runtime::Volumes().Named(ns_), volume);
  const auto read = [&] { return ReadVolume(client(), ns_).value().value(); };
  ASSERT_TRUE(kube::Eventually([&] { return read().phase == Volume::Phase::kBound; }));
  const NamespaceData data{.claims = {{"db", std::make_shared<const Claim>(Claim{.uid = uid})}}};
  inventory_->SetLiveData({.scope = "", .namespaces = {{ns_, std::make_shared<const NamespaceData>(data)}}});

  const DeletionLog deletions;
  const RunningRestores restores;
  for (const bool terminating : {false, true}) {
    ASSERT_OK(Patch(client(), read(), MarkPatch(read(), {key_, uid})).status());
    if (terminating) {
      ASSERT_OK(client().Delete(runtime::Namespaces().Named(ns_)));
    }
    VolumeReconciler reconciler(client(), *inventory_, deletions, restores);
    reconciler.SetScope(HoldScope::kNone);
    ASSERT_TRUE(kube::Eventually([&] { return reconciler.Settle(key_).ok(); }));
    EXPECT_EQ(read().label, terminating ? TrashLabel::kMarked : TrashLabel::kNone);
  }
  EXPECT_OK(client().MergePatch(claims.Named("db"), {{"metadata", {{"finalizers", nullptr}}}}).status());
}

// An empty UID takes cluster-wide rights.
TEST_F(TrashParts, APointVouchesForAVolumesNamespaceOnlyIfItHasThatVeryClaim) {
  const operations::Context context{client(), *inventory_, *discovery_, *journal_, metrics_};
  const Body body = ToBody({{"metadata", {{"name", "db"}}}});
  const std::vector<std::array<std::string, 3>> table = {{"copied", "ours", "ours"},
                                                         {"copied", "", "ours"},
                                                         {"other", "ours", "ours"},
                                                         {"other", "theirs", ""},
                                                         {"other", "", ""}};
  for (const auto& [claim_uid, namespace_uid, expected] : table) {
    const TrashedVolume entry{
        .name = "pv", .claim = {claim_, claim_uid}, .namespace_uid = namespace_uid, .body_id = body.id};
    const Copy ns{{"", "Namespace", "", ns_}, Copy::Role::kNamespace, "ours", "1", body.id};
    const Copy claim{claim_, Copy::Role::kData, "copied", "1", body.id};
    const Release release{.key = key_, .trash = {{entry}}};
    ASSERT_OK(journal_->Commit({release, {body}}));
    const core::Loss loss{.volumes = {entry}, .copies = {&ns, &claim}};
    const auto draft = operations::restore::MakeDraft(context, release, loss, {{key_, entry, Volume()}});
    EXPECT_EQ(draft.value().namespace_uids.at(ns_), expected) << claim_uid << " in " << namespace_uid;
  }
}

}  // namespace
}  // namespace belay::trash
