// What a teardown starts from, what it finds in the cluster, and what it decides.
#pragma once

#include "agent/model/common.h"
#include "agent/model/object.h"
#include "agent/model/record.h"

namespace belay::teardown {

// The evidence that ties an object to a release.
enum class Source : std::uint8_t {
  kManifest,
  kHook,
  kCrdFolder,
  kMadeByHook,
  kEarlierPlan,
  kEarlierDependant,  // The garbage collector's to delete, and so only ever awaited.
  kOlm,
  kPolicy,
  kClaimTemplate,
  kOperatorClaim,  // One of the release's resources owns it, or owns the StatefulSet that made it.
  kVolume,         // It was bound to one of the release's claims. Its reclaim policy decides for it.
  kUntracked,      // The release's engine lists it, and its marks disagree.
  kHookConfigMap,
  kHome,  // The namespace that holds the release's records.
};

// Stands for the UID of an object that does not exist. No object has it.
inline constexpr const char* kGoneUid = "gone";

struct Part {
  ObjectRef ref;
  Source source = Source::kManifest;
  std::string uid;  // When set, it alone tells whether the live object is this part; marks do not.
  bool keep = false;
  int rank = 0;         // Its place in a policy's list.
  bool former = false;  // Only an earlier revision lists it.
  bool data = false;    // The ledger has it as data.
};

struct DeleteHook {
  Hook hook;
  std::string manifest;
};

// What a release consists of, whichever engine installed it.
struct Composition {
  ReleaseKey release;
  std::vector<Part> parts;
  std::vector<DeleteHook> pre_delete;  // Those still to run, in order.
  std::vector<DeleteHook> post_delete;
  std::vector<ObjectRef> claim_prefixes;  // A StatefulSet names its claims so, with an ordinal added.
  Time installed{};
  Time first_installed{};                   // Under this name, as far as is known.
  std::optional<Time> uninstalled;          // Set when only its leftovers remain.
  std::set<std::string> writers;            // The field managers that wrote its records.
  std::map<ObjectRef, std::string> shared;  // What others list as theirs too, and who.
  std::map<ObjectRef, ReleaseKey> rivals;   // The CRDs that another release may have brought instead.
  std::vector<std::string> warnings;
  std::optional<ReleaseKey> other_mark;  // As in Release.

  const ReleaseKey& mark() const { return other_mark ? *other_mark : release; }
};

struct Found {
  LiveObject object;
  struct {
    std::string engine;
    std::string source;  // Its kind and name.
  } tracked_by;
  std::set<std::string> writers;                  // The field managers of its spec.
  std::map<std::string, std::string> finalizers;  // Each one's field manager, where known.
  bool ambient = false;                           // The cluster puts it into every namespace.
  std::optional<ReleaseKey> record_of;            // For a Helm record.
  std::optional<GroupKind> defines;               // For a CRD.
  std::string storage_version;                    // For a CRD that has a conversion webhook.
  std::string volume;                             // For a claim that is bound.
  bool retained = false;                          // For a volume: its reclaim policy is Retain.
  bool held = false;     // For a volume: the trash has it, or would keep it from being erased.
  bool running = false;  // For a Pod: it is on a node that is ready.
  // For a webhook configuration, an APIService, or a CRD's conversion webhook.
  std::set<ObjectRef> services;
  bool calls_url = false;
  bool fails_closed = false;
  bool unserved = false;  // One of its Services has no ready endpoint.
};

// The live objects that bear on a teardown.
struct Survey {
  Composition composition;  // With the parts that live objects and policies lead to.
  std::map<ObjectRef, Found> objects;
  std::map<GroupKind, std::string> unread;               // Kinds that could not be listed, and why.
  std::map<std::string, std::string> unread_namespaces;  // Those whose contents are not all known, and why.
};

struct Options {
  bool crds = false;
  bool namespaces = false;
  std::vector<ObjectRef> confirmed;  // An empty group or namespace matches any.
  std::set<std::string> abandoned;   // The UIDs of objects that would not go.
};

// In the order of removal. Post-delete hooks run before kHookLeftovers, and Helm's records go before kHome.
enum class Stage : std::uint8_t {
  kDeadWebhooks,
  kDependants,
  kListed,
  kOwnResources,
  kWebhooks,
  kSubscriptions,
  kWorkloads,
  kRest,
  kAccess,
  kHookLeftovers,
  kCrds,
  kNamespaces,
  kHome,
};

struct Item {
  Found found;
  std::string why;
  bool operated = false;  // Its finalizers are for the release's own controller to clear.
  bool listed = false;    // The manifest or the hooks name it, so that it can always be found again.
  Stage stage = Stage::kRest;

  const ObjectRef& ref() const { return found.object.ref; }
};

// Objects that do not depend on each other. All are gone before the next wave begins.
struct Wave {
  Stage stage = Stage::kRest;
  std::vector<Item> deletes;
  std::vector<Item> awaited;  // Dependants, which the garbage collector deletes.
};

struct Kept {
  ObjectRef ref;
  std::string why;
  bool ours = true;
};

struct Plan {
  std::vector<Wave> waves;
  std::vector<Kept> kept;
  std::vector<ObjectRef> reclaimed;  // Volumes that are erased once their claims have gone. None is awaited.
  std::vector<std::string> warnings;
  std::set<ObjectRef> services;     // Those that go. A webhook that calls only these must not outlive them.
  std::set<ObjectRef> controllers;  // The release's workloads, live or not.
  std::set<std::string> going;      // The UID of every object that goes, by whoever's hand.

  auto deletes() const { return waves | std::views::transform(&Wave::deletes) | std::views::join; }
  auto awaited() const { return waves | std::views::transform(&Wave::awaited) | std::views::join; }
};

}  // namespace belay::teardown
