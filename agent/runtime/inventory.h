// What belay knows of the cluster's releases. Each has a mailbox, whose inputs pass through core::Step one at
// a time. Thread-safe. In the agent an InventorySync keeps it current; elsewhere callers refresh what they
// need.
#pragma once

#include <list>

#include "agent/base/scheduler.h"
#include "agent/core/step.h"
#include "agent/helm/secret.h"
#include "agent/runtime/adapter.h"
#include "agent/runtime/environment.h"
#include "agent/runtime/source.h"

namespace belay::runtime {

inline constexpr int kDefaultKeptRevisions = 25;

class Inventory {
 public:
  using Role = core::ClusterState::Role;
  using Releases = std::vector<std::shared_ptr<const Release>>;
  // Called with a release whose snapshot may have changed, or with an empty key when any may have.
  // It must return at once and not call the inventory.
  using Listener = std::function<void(const ReleaseKey&)>;
  // What it was given for is not called once this is destroyed.
  using Subscription = std::shared_ptr<void>;
  // Called once, from any thread and possibly at once. It must not block.
  using OnAnswer = std::function<void(core::effect::Answer)>;

  Inventory(Environment& environment, int kept_revisions);
  // No call may be under way.
  ~Inventory();

  // These set it up, before any other call. Where several sources have a name, the first gets it.
  void AddSource(std::unique_ptr<Source> source) { sources_.push_back(std::move(source)); }
  absl::Status Load();

  // These read memory alone, and sort by key. An unknown release has its key and nothing else.
  ReleaseSnapshot Get(const ReleaseKey& key) const;
  std::vector<ReleaseSnapshot> All() const;
  std::shared_ptr<const Release> Known(const ReleaseKey& key) const { return ViewOf(key).release; }
  std::shared_ptr<const Release> MarkedBy(const ReleaseKey& mark) const {
    return Known(live_data()->OwnerOf(mark));
  }
  std::shared_ptr<const Releases> AllKnown() const;
  std::shared_ptr<const LiveData> live_data() const { return cluster()->live; }
  bool enforcing() const { return cluster()->enforcing; }
  std::shared_ptr<const core::ClusterState::Permits> permits() const { return cluster()->permits; }
  std::shared_ptr<const std::vector<Policy>> policies() const { return cluster()->policies; }
  // Whether the journal takes what it is given.
  bool saved() const { return !cluster()->journal_failing; }
  // How long the oldest change has waited to be read and journaled.
  Clock::duration lag() const;
  Engines& engines() { return engines_; }
  const std::vector<std::unique_ptr<Source>>& sources() const { return sources_; }
  std::vector<const Tracker*> trackers() const;
  // Null unless an engine tracks the release.
  const Tracker* TrackerOf(const Release& release) const;

  // These return at once.
  void Post(const ReleaseKey& key, core::Input input);
  void PostToAll(const core::Input& input);
  void Admit(const ReleaseKey& key, core::Review review, OnAnswer on_answer);
  // For anything but a record: asks each release that has a say. `object` needs only its metadata.
  void AdmitObject(core::Review review, const json& object, OnAnswer on_answer);
  void SetLiveData(LiveData live);
  void SetRole(Role role);
  void SetEnforcing(bool enforcing);
  void SetProtectsSelf(bool protects);
  void SetHasTrash(bool has);
  // Tells every listener that any snapshot may have changed.
  void AnnounceAll() const { Announce({}); }
  [[nodiscard]] Subscription Subscribe(Listener listener);
  // Each may be set once.
  [[nodiscard]] Subscription SetPolicyControl(PolicyControl control);
  [[nodiscard]] Subscription SetPerformer(Performer performer);

  // These block. Those on one release are as the inputs of the same names.
  absl::Status Refresh(const ReleaseKey& key);
  void CheckObjects(const ReleaseKey& key);
  absl::Status SettlePermits(const ReleaseKey& key);
  absl::Status Decide(const ReleaseKey& key, core::Decision decision);
  void Note(Event event);
  void ChangeTrash(const ReleaseKey& key, core::TrashChange change, std::vector<Body> bodies = {});
  // Get, with the engine asked during the call.
  ReleaseSnapshot GetWithFreshIntent(const ReleaseKey& key) const;
  // Every release of `ns`, or of the cluster when it is empty, with the rules.
  absl::Status RefreshNamespace(const std::string& ns);
  // The policies, and the permits of `ns` or of every namespace.
  absl::Status RefreshRules(const std::string& ns);
  // Until lag() is nothing. False when stopped first.
  bool AwaitCurrent(const std::stop_token& stop);
  absl::StatusOr<std::string> ReadBody(const ReleaseKey& key, const std::string& id) const {
    return environment_.ReadBody(key, id);
  }
  // The journal's copy of a record.
  absl::StatusOr<helm::Secret> ReadCopy(const ReleaseKey& key, const std::string& body_id) const;
  absl::StatusOr<journal::ImportReport> Import(journal::Journal& journal, std::istream& input);

 private:
  class Dispatcher;
  // What others may see of a release.
  struct View {
    std::shared_ptr<const Release> release;
    std::set<std::string> refused_users;
    std::vector<ObjectRef> refused_hooks;

    bool operator==(const View&) const = default;
  };
  struct Mailbox {
    std::deque<core::Input> inputs;
    bool draining = false;
    core::ReleaseState state;  // Whoever drains the mailbox has it to itself.
  };

  std::shared_ptr<const core::ClusterState> cluster() const;
  Mailbox& MailboxOf(const ReleaseKey& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Drain(const ReleaseKey& key, Mailbox& mailbox);
  // Returns whether the view has changed.
  bool Publish(const ReleaseKey& key, const core::ReleaseState& state);
  // `change` runs under the lock, and returns whether it changed anything.
  bool ChangeCluster(absl::FunctionRef<bool(core::ClusterState&)> change);
  void TellAll();
  View ViewOf(const ReleaseKey& key) const;
  void Announce(const ReleaseKey& key) const;
  absl::Status Ask(const ReleaseKey& key, absl::FunctionRef<core::Input(core::Id)> request);
  void Flush(const ReleaseKey& key) {
    Ask(key, [](core::Id id) { return core::input::Flush{id}; }).IgnoreError();
  }
  core::input::SourceRead ReadSource(const core::effect::ReadSource& read);

  Environment& environment_;
  Engines engines_;
  std::vector<std::unique_ptr<Source>> sources_;
  std::atomic<core::Id> last_id_ = 0;
  std::map<ReleaseKey, int> imports_;  // The tasks of commits_ alone use it.
  Guarded<PolicyControl> policy_control_;
  Guarded<Performer> performer_;

  mutable Mutex mutex_;
  Condition changed_;
  std::shared_ptr<const core::ClusterState> cluster_ ABSL_GUARDED_BY(mutex_);
  std::map<ReleaseKey, Mailbox> mailboxes_ ABSL_GUARDED_BY(mutex_);
  std::map<ReleaseKey, View> views_ ABSL_GUARDED_BY(mutex_);
  mutable std::shared_ptr<const Releases> all_known_ ABSL_GUARDED_BY(mutex_);  // Made when asked for.
  std::map<ReleaseKey, Clock::time_point> behind_since_ ABSL_GUARDED_BY(mutex_);
  std::set<ReleaseKey> helm_at_work_ ABSL_GUARDED_BY(mutex_);  // Those with HelmRuns.
  std::set<ReleaseKey> unsaved_ ABSL_GUARDED_BY(mutex_);
  std::map<core::Id, OnAnswer> reviews_ ABSL_GUARDED_BY(mutex_);
  std::map<core::Id, std::optional<absl::Status>> replies_ ABSL_GUARDED_BY(mutex_);
  // When the lists that cluster_ holds were begun: that of the policies, and by namespace those of permits.
  core::Id policies_listed_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<std::string, core::Id> permits_listed_ ABSL_GUARDED_BY(mutex_);
  core::Id mailboxes_made_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status read_failure_ ABSL_GUARDED_BY(mutex_);  // Of a read that nobody was waiting for.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  mutable Mutex listeners_mutex_;
  std::list<Listener> listeners_ ABSL_GUARDED_BY(listeners_mutex_);

  // Each kind of effect has threads of its own, so that none queues behind a slower kind.
  TaskGroup timers_{2};
  TaskGroup commits_{1};
  TaskGroup urgent_reads_{32};
  TaskGroup background_reads_{3};  // Each holds its records until the journal has them.
  TaskGroup sightings_{2};
  TaskGroup policy_calls_{2};
  TaskGroup work_{2};
};

}  // namespace belay::runtime
