// The part of Inventory that feeds inputs to the core and carries its effects out.
#include <spdlog/spdlog.h>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/core/holds.h"
#include "agent/runtime/inventory.h"

namespace belay::runtime {

namespace effect = core::effect;
namespace input = core::input;

// Starts each effect of one release, and never blocks.
class Inventory::Dispatcher {
 public:
  Dispatcher(Inventory& inventory, const ReleaseKey& key) : inventory_(inventory), key_(key) {}

  void operator()(effect::ReadSource read) {
    TaskGroup& tasks = read.urgent ? inventory_.urgent_reads_ : inventory_.background_reads_;
    tasks.Post([&inventory = inventory_, key = key_, read = std::move(read)] {
      inventory.Post(key, inventory.ReadSource(read));
      if (!read.urgent) inventory.Flush(key);
    });
  }

  void operator()(effect::ReadRules /*read*/) {
    Start(inventory_.urgent_reads_,
          [ns = key_.ns](Inventory& inventory) { return input::RulesRead{inventory.RefreshRules(ns)}; });
  }

  void operator()(effect::AskEngine ask) {
    Start(inventory_.urgent_reads_, [release = std::move(ask.release)](Inventory& inventory) {
      return input::EngineAnswered{inventory.engines_.Fresh(*release)};
    });
  }

  void operator()(effect::ReadObjects read) {
    read.deadline ? ReadInTime(read.id, std::move(read.refs), Clock::now() + *read.deadline)
                  : ReadByKind(read);
  }

  void operator()(effect::Commit commit) {
    Start(inventory_.commits_, [key = key_, commit = std::move(commit)](Inventory& inventory) {
      if (inventory.imports_.contains(key) && inventory.imports_[key] > commit.generation)
        return input::Committed{Aborted("an import has changed the journal meanwhile")};
      if (!commit.change) {
        inventory.imports_.erase(key);
        return input::Committed{inventory.environment_.Forget(key)};
      }
      const absl::Status status = inventory.environment_.Commit(*commit.change);
      // Its copies can be read from now on.
      if (status.ok() && !commit.change->bodies.empty()) inventory.Announce(key);
      return input::Committed{status};
    });
  }

  void operator()(effect::UpdatePermit update) {
    Start(inventory_.urgent_reads_, [update = std::move(update)](Inventory& inventory) {
      absl::Status status = inventory.environment_.UpdatePermit(update);
      if (status.ok()) status = inventory.RefreshRules(update.permit.ns());
      return input::Done{update.id, status};
    });
  }

  void operator()(effect::SettlePolicy settle) {
    CallPolicy(settle.id, [](const PolicyControl& control, Done done) { control.settle(std::move(done)); });
  }

  void operator()(effect::PassPolicy pass) {
    const core::Id id = pass.id;
    CallPolicy(id, [key = key_, pass = std::move(pass)](const PolicyControl& control, Done done) {
      control.pass(key, pass.objects, pass.user, std::move(done));
    });
  }

  void operator()(effect::Perform perform) {
    Start(inventory_.work_,
          [performer = inventory_.performer_.Get(), perform = std::move(perform)](Inventory&) {
            return performer ? performer(perform) : input::Performed{core::WorkOutcome::kRetry};
          });
  }

  void operator()(effect::SetTimer timer) {
    Start(inventory_.timers_, [id = timer.id](Inventory&) { return input::TimerFired{id}; }, timer.delay);
  }

  void operator()(effect::Answer answer) {
    OnAnswer on_answer;
    {
      const MutexLock lock(inventory_.mutex_);
      on_answer = std::move(inventory_.reviews_.extract(answer.id).mapped());
    }
    on_answer(std::move(answer));
  }

  void operator()(effect::Reply reply) {
    const MutexLock lock(inventory_.mutex_);
    if (!inventory_.replies_.contains(reply.id)) return;
    inventory_.replies_[reply.id] = std::move(reply.status);
    inventory_.changed_.NotifyAll();
  }

 private:
  void ReadInTime(core::Id id, std::vector<ObjectRef> refs, Clock::time_point deadline) {
    Start(inventory_.urgent_reads_, [id, refs = std::move(refs), deadline](Inventory& inventory) {
      input::ObjectsRead result{id};
      for (const ObjectRef& ref : refs) {
        const auto left = std::chrono::floor<core::Milliseconds>(deadline - Clock::now());
        if (left.count() <= 0) break;
        const absl::Status& status =
            (result.objects[ref] = inventory.environment_.ReadObject(ref, left)).status();
        if (absl::IsUnavailable(status) || absl::IsCancelled(status)) break;
      }
      return result;
    });
  }

  void ReadByKind(const effect::ReadObjects& read) {
    std::map<GroupKind, std::vector<ObjectRef>> kinds;
    for (const ObjectRef& ref : read.refs) kinds[ref.group_kind()].push_back(ref);
    Start(inventory_.sightings_, [id = read.id, kinds = std::move(kinds)](Inventory& inventory) {
      input::ObjectsRead result{id};
      for (const auto& [kind, refs] : kinds) result.objects.merge(inventory.environment_.ReadObjects(refs));
      return result;
    });
  }

  template <typename Task>
  void Start(TaskGroup& tasks, Task task, Clock::duration delay = {}) {
    tasks.Post([&inventory = inventory_, key = key_,
                task = std::move(task)] { inventory.Post(key, task(inventory)); },
               delay);
  }

  template <typename Call>
  void CallPolicy(core::Id id, Call call) {
    Done done = [&inventory = inventory_, key = key_, id](const absl::Status& status) {
      if (!status.ok()) spdlog::warn("{}: {}", key, Message(status));
      inventory.Post(key, input::Done{id, status});
    };
    inventory_.policy_calls_.Post(
        [control = inventory_.policy_control_.Get(), call = std::move(call), done = std::move(done)] {
          control.settle ? call(control, done) : done(absl::OkStatus());
        });
  }

  Inventory& inventory_;
  const ReleaseKey& key_;
};

void Inventory::Admit(const ReleaseKey& key, core::Review review, OnAnswer on_answer) {
  const core::Id id = ++last_id_;
  {
    const MutexLock lock(mutex_);
    reviews_[id] = std::move(on_answer);
  }
  Post(key, input::Admit{id, std::move(review)});
}

void Inventory::Post(const ReleaseKey& key, core::Input input) {
  Mailbox* mailbox = nullptr;
  {
    const MutexLock lock(mutex_);
    if (stopping_) return;
    mailbox = &MailboxOf(key);
    mailbox->inputs.push_back(std::move(input));
    if (std::exchange(mailbox->draining, true)) return;
  }
  Drain(key, *mailbox);
}

Inventory::Mailbox& Inventory::MailboxOf(const ReleaseKey& key) {
  const auto [entry, added] = mailboxes_.try_emplace(key);
  if (added) {
    // Its ids differ from the inventory's own, and from those of an earlier mailbox of the name.
    entry->second.state = {.release = std::make_shared<const Release>(Release{.key = key}),
                           .cluster = cluster_,
                           .last_id = (core::Id{1} << 63U) + (++mailboxes_made_ << 32U)};
  }
  return entry->second;
}

// Steps are short and never wait, so whoever finds a mailbox idle works it off.
void Inventory::Drain(const ReleaseKey& key, Mailbox& mailbox) {
  core::ReleaseState& state = mailbox.state;
  for (;;) {
    core::Input next;
    {
      const MutexLock lock(mutex_);
      if (state.cluster != cluster_) {
        next = input::ClusterChanged{cluster_};
      } else if (!mailbox.inputs.empty()) {
        next = std::move(mailbox.inputs.front());
        mailbox.inputs.pop_front();
      } else {
        mailbox.draining = false;
        if (state.IsEmpty()) mailboxes_.erase(key);
        return;
      }
    }
    const Desired desired = state.desired;
    std::vector<core::Effect> effects;
    for (bool recalling = true; recalling;) {
      core::Output output = core::Step(std::move(state), std::move(next), Now());
      state = std::move(output.state);
      Append(effects, std::move(output.effects));
      recalling = !state.classified;
      next = input::EngineRecalled{recalling ? engines_.Cached(*state.release) : Desired()};
    }
    if (Publish(key, state) || state.desired != desired) Announce(key);
    for (core::Effect& each : effects) std::visit(Dispatcher(*this, key), std::move(each));
  }
}

bool Inventory::Publish(const ReleaseKey& key, const core::ReleaseState& state) {
  View view{state.release};
  for (const auto& [user, last] : state.refused_users) view.refused_users.insert(user);
  if (!view.refused_users.empty()) view.refused_hooks = state.attempts.DeleteOnlyHooks();

  const MutexLock lock(mutex_);
  if (state.IsBehind()) {
    behind_since_.emplace(key, Clock::now());
  } else if (behind_since_.erase(key) > 0 && behind_since_.empty()) {
    changed_.NotifyAll();
  }
  helm_at_work_.erase(key);
  if (!state.runs.empty() || core::WasLetGoWhileHeld(*state.release)) helm_at_work_.insert(key);
  unsaved_.erase(key);
  if (state.commit.failing) unsaved_.insert(key);
  if (cluster_->journal_failing == unsaved_.empty()) {
    auto changed = std::make_shared<core::ClusterState>(*cluster_);
    changed->journal_failing = !unsaved_.empty();
    cluster_ = std::move(changed);
  }

  if (state.stored || !view.refused_users.empty()) {
    View& shown = views_[key];
    if (shown == view) return false;
    shown = std::move(view);
  } else if (views_.erase(key) == 0) {
    return false;
  }
  all_known_.reset();
  return true;
}

input::SourceRead Inventory::ReadSource(const effect::ReadSource& read) {
  const Release& release = *read.release;
  for (const auto& source : sources_) {
    if (release.HasRecords() && !source->Has(release)) continue;
    auto reading = source->Read(release, read.scope);
    if (reading.ok() && !*reading) continue;
    if (reading.ok()) return {read.id, std::move(reading)};
    const bool engine_failed = source->tracker() != nullptr;
    if (cluster()->role != Role::kCommandLine && !absl::IsCancelled(reading.status()))
      spdlog::warn("{}: {}; trying again", release.key, Message(reading.status()));
    const MutexLock lock(mutex_);
    if (!read.urgent && !engine_failed) read_failure_ = reading.status();
    return {read.id, std::move(reading), engine_failed};
  }
  return {read.id, std::nullopt};
}

}  // namespace belay::runtime
