#include <fmt/format.h>

#include <atomic>
#include <filesystem>
#include <list>
#include <mutex>

#include "agent/kube/events.h"
#include "agent/kube/lease.h"
#include "agent/kube/watch.h"
#include "tests/integration/kube/cluster.h"

namespace belay::kube {
namespace {

using nlohmann::json;
using std::chrono::steady_clock;
using testing::HasSubstr;

// What a watcher reports, as "list(a) +b ~b -b ".
class Transcript {
 public:
  WatchHandlers Handlers() {
    return {.on_list =
                [this](const std::vector<json>& items) {
                  std::string names;
                  for (const json& item : items) names += Text(item, "/metadata/name");
                  Add("list(" + names + ")");
                },
            .on_event =
                [this](Change change, const json& item) {
                  Add("+~-"[static_cast<int>(change)] + Text(item, "/metadata/name"));
                }};
  }

  testing::AssertionResult Becomes(const std::string& wanted) const {
    return testing::AssertionResult(Eventually([&] { return text() == wanted; })) << text();
  }

 private:
  std::string text() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }
  void Add(const std::string& word) {
    const std::lock_guard lock(mutex_);
    text_ += word + " ";
  }

  mutable std::mutex mutex_;
  std::string text_;
};

TEST_F(Cluster, AWatchReportsEachChangeInOrder) {
  for (const bool metadata_only : {false, true}) {
    AddMap("a");
    Transcript transcript;
    const Watcher watcher(client(), maps_, {.label_selector = "test", .metadata_only = metadata_only},
                          transcript.Handlers());
    ASSERT_TRUE(transcript.Becomes("list(a) "));
    AddMap("b");
    ASSERT_OK(client().MergePatch(maps_.Named("b"), {{"data", {{"k", std::string(900'000, 'x')}}}}).status());
    for (const char* name : {"b", "a"}) ASSERT_OK(client().Delete(maps_.Named(name)));
    EXPECT_TRUE(transcript.Becomes("list(a) +b ~b -b -a "));
  }
}

TEST_F(Cluster, WatchesAtRestShareAFewThreads) {
  std::atomic<int> answered = 0;
  const auto count = [&](const auto&) { ++answered; };
  std::list<Watcher> watchers;
  for (int i = 0; i < 10; ++i) {
    for (const Target& target : {maps_, Target{"absent.test", "v1", "things"}})
      watchers.emplace_back(client(), target, ListOptions{},
                            WatchHandlers{.on_list = count, .on_error = count});
  }
  ASSERT_TRUE(Eventually([&] { return answered >= 20; }));
  EXPECT_TRUE(Eventually(
      [] { return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")) <= 5; }));
}

// A changed CRD gets a new watch cache, which answers 410 to every older position.
TEST_F(Cluster, AWatchAwaitsItsKindAndListsAgainWhenTheServerForgetsItsPlace) {
  const std::string group = ns_ + ".test";
  const Target definition{"apiextensions.k8s.io", "v1", "customresourcedefinitions", "", "things." + group};
  json crd = ParseJson(R"({"spec": {"scope": "Namespaced", "names": {"plural": "things", "kind": "Thing"},
      "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}})")
                 .value();
  crd["spec"]["group"] = group;
  const Target things{group, "v1", "things", ns_};
  const auto add = [&](const char* name) {
    return client()
        .Create(things, {{"apiVersion", group + "/v1"}, {"kind", "Thing"}, {"metadata", {{"name", name}}}})
        .ok();
  };
  Transcript transcript;
  std::atomic<int> errors = 0;
  WatchHandlers handlers = transcript.Handlers();
  handlers.on_error = [&](const absl::Status&) { ++errors; };
  const Watcher watcher(client(), things, {}, handlers);
  ASSERT_TRUE(Eventually([&] { return errors > 0; }));
  std::this_thread::sleep_for(std::chrono::seconds(1));
  EXPECT_EQ(errors, 1) << "it polls for the kind";
  Own(definition, crd);
  ASSERT_TRUE(transcript.Becomes("list() "));
  ASSERT_TRUE(add("a"));
  ASSERT_TRUE(transcript.Becomes("list() +a "));
  crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = "changed";
  ASSERT_OK(client().MergePatch(definition, crd).status());
  ASSERT_TRUE(transcript.Becomes("list() +a list(a) "));
  ASSERT_TRUE(add("b"));
  EXPECT_TRUE(transcript.Becomes("list() +a list(a) +b "));
}

TEST_F(Cluster, AWaitEndsOnTheChangeTheDeadlineAStopOrARefusal) {
  const Target target = maps_.Named("a");
  const auto gone = [](const json* object) { return object == nullptr; };
  EXPECT_OK(WaitFor(client(), target, steady_clock::time_point{}, {}, gone));
  AddMap("a");
  EXPECT_EQ(WaitFor(client(), target, steady_clock::now() + std::chrono::milliseconds(300), {}, gone),
            absl::DeadlineExceededError("timed out waiting for configmaps/a"));
  EXPECT_TRUE(absl::IsPermissionDenied(WaitFor(client().As({.user = "ann"}), target, Patience(), {}, gone)));
  std::stop_source stop;
  EXPECT_TRUE(absl::IsCancelled(WaitFor(client(), target, Patience(), stop.get_token(),
                                        [&](const json*) { return !stop.request_stop(); })));
  EXPECT_OK(WaitFor(client(), target, Patience(), {}, [&](const json* object) {
    if (object != nullptr) client().Delete(target).IgnoreError();
    return object == nullptr;
  }));
}

class Leases : public Cluster {
 protected:
  LeaseOptions For(const std::string& holder) const {
    return {.ns = ns_,
            .name = "l",
            .holder = holder,
            .annotations = {{holder, "here"}},
            .renew_every = std::chrono::milliseconds(50)};
  }
  LeaseState State() const { return ReadLease(client(), ns_, "l").value(); }
  void Plant(const std::string& holder, const std::string& year, int seconds) const {
    const json lease = {{"apiVersion", "coordination.k8s.io/v1"},
                        {"kind", "Lease"},
                        {"metadata", {{"name", "l"}}},
                        {"spec",
                         {{"holderIdentity", holder},
                          {"leaseDurationSeconds", seconds},
                          {"renewTime", year + "-01-01T00:00:00.000000Z"}}}};
    EXPECT_OK(client().Apply(target_, lease).status());
  }

  const Target target_{"coordination.k8s.io", "v1", "leases", ns_, "l"};
};

TEST_F(Leases, PassToTheWaiterOnRelease) {
  Lease first(client(), For("first"));
  ASSERT_OK(first.Acquire({}));
  ASSERT_OK(first.SetAnnotations({{"address", "a"}}));
  EXPECT_EQ(State().annotations.at("address"), "a");

  LeaseOptions options = For("second");
  options.on_waiting = [&](const std::string& holder) {
    EXPECT_EQ(holder, "first");
    EXPECT_OK(first.Release());
  };
  {
    Lease second(client(), options);
    EXPECT_THAT(Message(second.TryAcquire()), HasSubstr("held by first"));
    ASSERT_OK(second.Acquire({}));
    EXPECT_EQ(State().holder, "second");
    EXPECT_EQ(State().annotations, options.annotations);
  }
  EXPECT_TRUE(State().holder.empty() && State().annotations.empty());
}

TEST_F(Leases, AreTakenWhenOursOrNotRenewedByOurOwnClock) {
  Plant("dead", "2001", 1);
  EXPECT_OK(Lease(client(), For("me")).Acquire({}));
  Plant("me", "2999", 30);
  EXPECT_OK(Lease(client(), For("me")).TryAcquire());
  Plant("clock-ahead", "2999", 1);
  EXPECT_OK(Lease(client(), For("me")).Acquire({}));

  Plant("alive-with-clock-behind", "2001", 3600);
  EXPECT_TRUE(absl::IsAborted(Lease(client(), For("me")).TryAcquire()));
  std::stop_source stop;
  LeaseOptions options = For("me");
  options.on_waiting = [&](const std::string&) { stop.request_stop(); };
  EXPECT_TRUE(absl::IsCancelled(Lease(client(), options).Acquire(stop.get_token())));
}

TEST_F(Leases, OutliveDeletionButNotAnotherHolder) {
  std::atomic<bool> lost = false;
  LeaseOptions options = For("me");
  options.on_lost = [&] { lost = true; };
  Lease lease(client(), options);
  ASSERT_OK(lease.Acquire({}));
  ASSERT_OK(client().Delete(target_));
  ASSERT_TRUE(Eventually([&] { return client().Get(target_).ok(); }));
  EXPECT_FALSE(lost);
  Plant("rival", "2999", 30);
  EXPECT_TRUE(Eventually([&] { return lost.load(); }));
  EXPECT_OK(lease.Release());
  EXPECT_EQ(State().holder, "rival");
}

TEST_F(Cluster, RepeatedEventsRaiseOneCountAcrossRestarts) {
  const auto counts = [&](const std::string& ns, const std::string& name) {
    std::string text;
    const std::vector<json> events =
        ListAll(client(), {"", "v1", "events", ns}, {.field_selector = "involvedObject.name=" + name})
            .value();
    for (const json& event : events)
      text += fmt::format("{}x{} ", Text(event, "/message").size(), Number(event, "/count"));
    return text;
  };
  for (const int total : {100, 200}) {
    EventRecorder recorder(client());
    for (int i = 0; i < 100; ++i) recorder.Record({"v1", "Secret", ns_, "s"}, "Refused", "no");
    EXPECT_TRUE(Eventually([&] { return counts(ns_, "s") == fmt::format("2x{} ", total); }));
  }
  EventRecorder recorder(client());
  recorder.Record({"v1", "Namespace", "", ns_}, "Long", std::string(1023, 'x') + "é");
  EXPECT_TRUE(Eventually([&] { return counts("default", ns_) == "1023x1 "; }));
}

}  // namespace
}  // namespace belay::kube
