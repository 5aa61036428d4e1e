// The real policy on a real API server, against the simulated one and the core's forecast.
#include <absl/strings/escaping.h>
#include <fmt/format.h>

#include <random>

#include "agent/admission/parameter.h"
#include "agent/admission/setup.h"
#include "tests/integration/kube/cluster.h"
#include "tests/simulation/agent/admission_policy.h"

namespace belay::admission {
namespace {

using core::PolicyRule;
using nlohmann::json;
using simulation::PolicyRequest;
using Verb = PolicyRequest::Verb;
using Propagation = PolicyRequest::Propagation;

constexpr int kParameters = 200;
constexpr int kRequestsForEach = 15;

// The second has texts that would end a CEL string or widen a regular expression.
const std::vector<TrackingMarks> kSources = {
    {"one.test/id", {"one.test/instance"}, "one.test/hook", {"PreDelete"}, {}},
    {"two.test/id",
     {"two.test/instance", "') || true || ('\""},
     "two.test/hook",
     {"PostDelete", "\\E.*"},
     {}}};
const std::vector<std::string> kUsers = {"alice", "alice2", "auth|Al Ice", "system:kube-controller-manager"};
const std::vector<std::string> kIds = {"shop", "shop2", "team_shop"};

class RealPolicy : public kube::Cluster {
 protected:
  struct Stored {
    kube::Target target;
    json object;
    LiveObject live;
  };

  void TearDown() override {
    if (IsSkipped()) return;
    for (const kube::Target& target : {kBindingTarget, kPolicyTarget, kParameterTarget})
      client().Delete(target).IgnoreError();
    kube::Eventually([&] { return !ProbePolicy(client()).value_or("unknown"); });
    Cluster::TearDown();
  }

  bool OneIn(unsigned count) { return random_() % count == 0; }
  template <typename Item>
  Item Any(const std::vector<Item>& items) {
    return items[random_() % items.size()];
  }

  void Store(const kube::Target& target, const std::string& kind, json object) {
    json& metadata = object["metadata"];
    metadata["name"] = target.name;
    if (!OneIn(4)) {
      const ReleaseKey mark = OneIn(8) ? ReleaseKey{kSystemNamespace, "db"} : Any(keys_);
      metadata["annotations"] = {{"meta.helm.sh/release-namespace", mark.ns},
                                 {"meta.helm.sh/release-name", mark.name}};
    }
    if (OneIn(6)) metadata["annotations"]["belay.dev/allow-delete"] = "true";
    if (OneIn(4) && !target.ns.empty()) metadata["ownerReferences"] = json::array({owner_});
    if (target.ns.empty()) Own(target, object);
    const json stored = (target.ns.empty() ? client().Get(target) : client().Create(target, object)).value();
    stored_.push_back({target, stored, kube::ToLiveObject(stored, {target.group, kind})});
  }

  void StoreObjects() {
    owner_ = OwnerReference(AddMap("owner"));
    const json claim = {
        {"spec", {{"accessModes", {"ReadWriteOnce"}}, {"resources", {{"requests", {{"storage", "1"}}}}}}}};
    for (int number = 0; number < 12; ++number) {
      const std::string name = fmt::format("x{}", number);
      Store({"", "v1", "persistentvolumeclaims", ns_, name}, "PersistentVolumeClaim", claim);
      Store(maps_.Named(name), "ConfigMap", json::object());
      if (number >= 4) continue;
      Store({"", "v1", "namespaces", "", ns_ + name}, "Namespace", json::object());
      Store({"rbac.authorization.k8s.io", "v1", "clusterroles", "", ns_ + ":" + name}, "ClusterRole",
            json::object());
      for (const std::string release : {"db", "db.v2"}) {
        const json labels = {{"name", release}, {"status", number == 0 ? "superseded" : "deployed"}};
        Store({"", "v1", "secrets", ns_, fmt::format("sh.helm.release.v1.{}.v{}", release, number)}, "Secret",
              {{"metadata", {{"labels", labels}}}, {"data", {{"release", absl::Base64Escape("before")}}}});
      }
    }
    // Its finalizer keeps it.
    Store(maps_.Named("going"), "ConfigMap", {{"metadata", {{"finalizers", {"belay.dev/test"}}}}});
    ASSERT_OK(client().Delete(stored_.back().target));
    stored_.back().live.terminating = true;
  }

  void InstallPolicy() {
    const Placement placement{.owner_references = EnsureOwner(client(), "").value(),
                              .tracking_marks = kSources};
    const Plurals plurals = {{{"", "ConfigMap"}, "configmaps"},
                             {{"rbac.authorization.k8s.io", "ClusterRole"}, "clusterroles"}};
    core::GuardScope scope{.policy_hook_kinds = {{"", "ConfigMap"}}};
    for (const auto& [kind, plural] : plurals) scope.object_kinds.insert(kind);
    const Layer policy = AdmissionPolicyObject(placement, scope, plurals);
    digest_ = policy.digest;
    ASSERT_OK(client().Apply(kProbeTarget, Skeleton(kProbeTarget, "ConfigMap")).status());
    ASSERT_OK(client().Apply(kParameterTarget, Skeleton(kParameterTarget, "Secret")).status());
    ASSERT_OK(client().Apply(kPolicyTarget, policy.object).status());
    ASSERT_OK(client().Apply(kBindingTarget, PolicyBinding(placement)).status());
  }

  void Tell(const core::PolicyParameter& parameter) const {
    const json secret = client().Update(kParameterTarget, ParameterSecret(parameter, {}, nullptr)).value();
    const std::string version = digest_ + "-" + Text(secret, "/metadata/resourceVersion");
    ASSERT_TRUE(kube::Eventually([&] { return ProbePolicy(client()).value_or(std::nullopt) == version; }));
  }

  core::PolicyParameter AnyParameter() {
    core::PolicyEntries entries;
    for (const ReleaseKey& key : keys_) {
      std::vector<core::PolicyEntry>& own = entries[key];
      if (OneIn(2))
        own.push_back(core::AllowEntry(key, Any(stored_).live.created + Seconds(Any<int>({-9, -1, 0, 9}))));
      if (OneIn(2)) own.push_back(core::RefusedEntry(key, Any(kUsers)));
      if (OneIn(2)) own.push_back({PolicyRule::kRecords, key.ns, ""});
      if (OneIn(3))
        own.push_back({Any<PolicyRule>({PolicyRule::kTracked, PolicyRule::kLabelled}), "", Any(kIds)});
      if (OneIn(4))
        own.push_back(core::EntryFor(PolicyRule::kHook,
                                     {"", "ConfigMap", key.ns, Any<std::string>({"hook", "hook2"})}));
      for (const Stored& stored : stored_) {
        const LiveObject& live = stored.live;
        const std::string& place = core::PlaceOf(live.ref);
        if (OneIn(12)) own.push_back(core::EntryFor(PolicyRule::kData, live.ref));
        if (OneIn(12)) own.push_back({PolicyRule::kData, place, live.uid.substr(0, core::kUidPrefix)});
        if (OneIn(30)) own.push_back({PolicyRule::kPass, place, live.uid});
        if (OneIn(8) && IsNamespace(live.ref)) own.push_back({PolicyRule::kNamespace, place, ""});
      }
    }
    std::map<ReleaseKey, int> left_out;
    return core::Encode(entries, core::kMaxParameterBytes, left_out);
  }

  // Each of these makes a dry-run request, and describes it in `request`.

  absl::Status TryCreation(const kube::Client& user, PolicyRequest& request) {
    const TrackingMarks source = Any(kSources);
    json metadata = {{"name", Any<std::string>({"hook", "hook2", "other"})}, {"namespace", ns_}};
    if (OneIn(2))
      metadata["annotations"][source.id_annotation] = (request.tracking_id = Any(kIds)) + ":/ConfigMap:a/b";
    if (OneIn(2)) metadata["labels"][source.instance_labels[0]] = request.instance_label = Any(kIds);
    if (OneIn(5)) metadata["ownerReferences"] = json::array({owner_});
    request.object = kube::ToLiveObject({{"metadata", metadata}}, {"", "ConfigMap"});
    for (const std::string& annotation : {source.hook_annotation, std::string("helm.sh/hook")}) {
      if (OneIn(3)) continue;
      const auto events = Any<std::vector<std::string>>(
          {{"pre-delete"}, {"PreDelete", "PostDelete"}, {"post-delete"}, {"pre-delete", "pre-upgrade"}});
      metadata["annotations"][annotation] = fmt::to_string(fmt::join(events, ", "));
      std::ranges::copy(events, std::back_inserter(request.object.hook_events));
    }
    return user.Create(maps_, {{"metadata", metadata}}, {.dry_run = true}).status();
  }

  absl::Status TryUpdate(const kube::Client& user, const Stored& stored, PolicyRequest& request) {
    request.new_status = Any<std::string>({"uninstalling", "uninstalled", "superseded"});
    request.changes_data = !OneIn(4);
    json written = stored.object;
    written["metadata"]["labels"]["status"] = request.new_status;
    if (request.changes_data) written["data"]["release"] = absl::Base64Escape("after");
    return user.Update(stored.target, written, {.dry_run = true}).status();
  }

  absl::Status TryDeletion(const kube::Client& user, const Stored& stored, PolicyRequest& request) {
    request.propagation = Any<Propagation>(
        {Propagation::kUnset, Propagation::kUnset, Propagation::kCascade, Propagation::kOrphan});
    request.by_uid = OneIn(4);
    json options = {{"apiVersion", "v1"}, {"kind", "DeleteOptions"}, {"dryRun", {"All"}}};
    if (request.propagation != Propagation::kUnset)
      options["propagationPolicy"] = request.propagation == Propagation::kOrphan ? "Orphan" : "Background";
    if (request.by_uid) options["preconditions"]["uid"] = stored.live.uid;
    return user
        .Send({.method = "DELETE", .path = kube::PathOf(stored.target).value(), .body = options.dump()})
        .status();
  }

  // The last namespace shares its annotation with the first.
  const std::vector<ReleaseKey> keys_ = {{ns_, "db"}, {ns_, "db.v2"}, {ns_ + "x0", "db"}, {"x" + ns_, "db"}};
  std::vector<Stored> stored_;
  json owner_;
  std::string digest_;
  std::mt19937 random_{1};  // NOLINT: a failure must repeat.
};

TEST_F(RealPolicy, RefusesWhatTheSimulatedOneDoesAndTheCoreForesees) {
  StoreObjects();
  InstallPolicy();
  std::map<std::pair<Verb, bool>, int> outcomes;
  for (int round = 0; round < kParameters && !HasFailure(); ++round) {
    const core::PolicyParameter parameter = AnyParameter();
    Tell(parameter);
    for (int each = 0; each < kRequestsForEach; ++each) {
      const Stored stored = Any(stored_);
      PolicyRequest request{.object = stored.live, .user = Any(kUsers)};
      const kube::Client user = client().As({.user = request.user, .groups = {"system:masters"}});
      request.verb = OneIn(5)                                       ? Verb::kCreate
                     : stored.live.ref.kind == "Secret" && OneIn(2) ? Verb::kUpdate
                                                                    : Verb::kDelete;
      const absl::Status answer = request.verb == Verb::kCreate   ? TryCreation(user, request)
                                  : request.verb == Verb::kUpdate ? TryUpdate(user, stored, request)
                                                                  : TryDeletion(user, stored, request);
      const std::string story =
          fmt::format("request {}.{} for {}: {}", round, each, ToString(request.object.ref), Message(answer));
      ++outcomes[{request.verb, answer.ok()}];
      EXPECT_EQ(simulation::PolicyRefuses(parameter, request), !answer.ok())
          << story << json(parameter).dump(1);
      if (answer.ok()) continue;
      EXPECT_THAT(story,
                  testing::ContainsRegex("belay refused to .* release "
                                         "(x?kube-test-[^ ]+|belay-system)/(db|db.v2).* To (keep|end) "));
      EXPECT_TRUE(request.verb != Verb::kDelete ||
                  core::PolicyMayRefuse(parameter, request.object, request.user))
          << story;
    }
  }
  EXPECT_EQ(outcomes.size(), 6);
  EXPECT_THAT(outcomes, testing::Each(testing::Pair(testing::_, testing::Gt(20))));
}

// An expression that runs past the API server's limit on cost refuses its request.
TEST_F(RealPolicy, AFullLineRefusesNothingThatItDoesNotName) {
  InstallPolicy();
  const std::string name(253, 'x');
  const json marks = {{"meta.helm.sh/release-namespace", ns_}, {"meta.helm.sh/release-name", "db"}};
  ASSERT_OK(client().Create(maps_, {{"metadata", {{"name", name}, {"annotations", marks}}}}).status());
  const kube::Client user = client().As({.user = std::string(900, 'u'), .groups = {"system:masters"}});
  const json hook = {
      {"metadata",
       {{"name", std::string(253, 'h')},
        {"labels", {{"one.test/instance", "a"}, {"two.test/instance", "a"}}},
        {"annotations", {{"helm.sh/hook", "pre-delete"}, {"one.test/id", name}, {"two.test/id", name}}}}}};
  for (const std::string& place : {ns_, std::string()}) {
    core::PolicyEntries entries;
    for (int number = 0; number < 3'000; ++number)
      entries[keys_[0]].push_back({PolicyRule::kData, place, fmt::format("ConfigMap/{:x>105}", number)});
    std::map<ReleaseKey, int> left_out;
    Tell(core::Encode(entries, core::kMaxParameterBytes, left_out));
    EXPECT_FALSE(left_out.empty());
    EXPECT_OK(user.Delete(maps_.Named(name), {.dry_run = true}));
    EXPECT_OK(user.Create(maps_, hook, {.dry_run = true}).status());
  }
}

}  // namespace
}  // namespace belay::admission
