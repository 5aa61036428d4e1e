// One collection of an engine's objects in memory, cut down to what its adapter reads. Thread-safe.
#pragma once

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "agent/kube/watch.h"

namespace belay::adapters {

// By name; by "namespace/name" for a namespaced kind that is read across namespaces.
template <typename Item>
using Items = std::map<std::string, Item>;

// Never out of date without saying so: while the collection cannot be watched, this is the error.
template <typename Item>
using View = absl::StatusOr<std::shared_ptr<const Items<Item>>>;

// Item has operator==, so that a change to anything else disturbs no one.
template <typename Item>
class Mirror {
 public:
  using Parse = Item (*)(const json&);

  // A target with a name is the collection of that one object.
  Mirror(kube::Client client, kube::Target target, Parse parse, kube::ListOptions options = {})
      : client_(std::move(client)), target_(std::move(target)), parse_(parse), options_(std::move(options)) {}

  View<Item> Cached() const {
    const MutexLock lock(mutex_);
    return fault_.ok() ? View<Item>(items_) : fault_;
  }

  // Lists, if need be one `name` alone: unlike a GET, that tells an absent object from an absent API.
  View<Item> Fresh(const std::string& name = "") const {
    const auto objects =
        kube::ListAll(client_.WithTimeout(kTimeout), name.empty() ? target_ : target_.Named(name), options_);
    if (!objects.ok()) return Explain(objects.status());
    return Index(*objects);
  }

  void Load() { Set(Fresh()); }

  // Keeps the memory current until the result is destroyed, which must be before the mirror is.
  std::shared_ptr<void> Follow(const std::function<void()>& on_change) {
    const auto set = [this, on_change](View<Item> view) {
      if (Set(std::move(view))) on_change();
    };
    kube::WatchHandlers handlers;
    handlers.on_list = [this, set](const std::vector<json>& objects) { set(Index(objects)); };
    handlers.on_event = [this, set](kube::Change change, const json& object) { set(With(change, object)); };
    handlers.on_error = [this, set](const absl::Status& status) { set(Explain(status)); };
    handlers.on_recovered = [this, set] { set(items()); };
    return std::make_shared<kube::Watcher>(client_, target_, options_, std::move(handlers));
  }

 private:
  static constexpr std::chrono::seconds kTimeout{5};

  absl::Status Explain(const absl::Status& status) const {
    const std::string what = target_.plural + (target_.group.empty() ? "" : "." + target_.group);
    if (!absl::IsNotFound(status)) return WithContext(status, "cannot read " + what);
    return NotFound("{} does not serve {} as {}", client_.server(), what, target_.version);
  }

  std::string KeyOf(const json& object) const {
    const std::string ns = target_.ns.empty() ? Text(object, "/metadata/namespace") : "";
    return (ns.empty() ? "" : ns + "/") + Text(object, "/metadata/name");
  }

  std::shared_ptr<const Items<Item>> Index(const std::vector<json>& objects) const {
    auto indexed = std::make_shared<Items<Item>>();
    for (const json& object : objects) indexed->emplace(KeyOf(object), parse_(object));
    return indexed;
  }

  std::shared_ptr<const Items<Item>> With(kube::Change change, const json& object) const {
    auto changed = std::make_shared<Items<Item>>(*items());
    changed->erase(KeyOf(object));
    if (change != kube::Change::kDeleted) changed->emplace(KeyOf(object), parse_(object));
    return changed;
  }

  std::shared_ptr<const Items<Item>> items() const {
    const MutexLock lock(mutex_);
    return items_;
  }

  // Whether anything changed.
  bool Set(View<Item> view) {
    const MutexLock lock(mutex_);
    const bool changed = view.status().code() != fault_.code() || (view.ok() && **view != *items_);
    fault_ = view.status();
    if (view.ok()) items_ = *std::move(view);
    return changed;
  }

  const kube::Client client_;
  const kube::Target target_;
  const Parse parse_;
  const kube::ListOptions options_;
  mutable Mutex mutex_;
  std::shared_ptr<const Items<Item>> items_ ABSL_GUARDED_BY(mutex_) = std::make_shared<const Items<Item>>();
  absl::Status fault_ ABSL_GUARDED_BY(mutex_) = absl::UnknownError("belay has not read its objects yet");
};

}  // namespace belay::adapters
