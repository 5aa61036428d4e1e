#include "agent/trash/copy_reader.h"

#include "agent/base/status.h"
#include "agent/core/ledger.h"
#include "agent/core/teardown.h"
#include "agent/core/volumes.h"
#include "agent/kube/list.h"
#include "agent/kube/object.h"
#include "agent/runtime/resources.h"
#include "agent/trash/copy_format.h"

namespace belay::trash {
namespace {

using Role = Copy::Role;

// Limits for one release. docs/trash.md states them.
constexpr int kMaxNearbySecrets = 200;
constexpr int kMaxInstances = 10'000;
constexpr std::size_t kMaxBytesRead = std::size_t{64} << 20;

// The first may be missing, or not the agent's to read.
constexpr int kObjectsAskedForManager = 5;

bool IsCopiedResource(const DataObject& data) {
  return data.existence == Existence::kLive && (IsCrd(data.ref) || !teardown::IsBuiltInGroup(data.ref.group));
}

bool IsBoundClaim(const DataObject& data) {
  return IsClaim(data.ref) && data.existence == Existence::kLive && !data.volume.empty();
}

class CopyReader {
 public:
  CopyReader(const kube::Client& client, const Catalog& catalog, const LiveData& live,
             const ReleaseSnapshot& snapshot, const CopyScope& scope, NamespaceLists& lists)
      : client_(client),
        catalog_(catalog),
        live_(live),
        release_(*snapshot.release),
        enabled_(scope.before_restore || core::RetentionOf(release_.key, snapshot.settings) > Seconds()),
        scope_(scope),
        lists_(lists),
        listed_(core::ObjectsListed(release_)) {
    for (const Copy& copy : release_.trash.copies) {
      if (copy.until == 0) known_[copy.ref] = &copy;
      has_instances_ |= copy.until == 0 && copy.role == Role::kInstance;
    }
    const Revision* revision = core::RevisionToRestore(release_);
    const std::vector<RestorePoint>& points = release_.trash.points;
    revised_ = points.empty() ||
               (revision != nullptr && release_.HasRecords() && points.back().body_id != revision->body_id);
  }

  absl::StatusOr<CopyReading> Read() && {
    const std::set<std::string> namespaces = NamespacesToCopy(release_);
    for (const std::string& ns : namespaces) {
      BELAY_RETURN_IF_ERROR(ReadNamespace(ns));
      BELAY_RETURN_IF_ERROR(ReadSecrets(ns));
    }
    BELAY_RETURN_IF_ERROR(ReadResources());
    if (enabled_ && (revised_ || scope_.resources || scope_.everything)) ReadFieldManager();
    // Last, so that a Secret which was made after a loss is never taken for one from before it.
    for (const std::string& ns : namespaces) BELAY_RETURN_IF_ERROR(ReadClaims(ns));
    return std::move(reading_);
  }

 private:
  using Listed = std::map<std::string, LiveObject>;

  const Copy* Known(const ObjectRef& ref, const std::string& uid) const {
    const Copy* const* copy = FindOrNull(known_, ref);
    return copy != nullptr && (*copy)->uid == uid ? *copy : nullptr;
  }

  // A new Namespace of the name may be another tenant's.
  bool LivesIn(const std::string& ns) const {
    return enabled_ && ((ns == release_.key.ns && release_.HasRecords()) ||
                        std::ranges::any_of(release_.ledger.data, [&](const DataObject& data) {
                          return data.ref.ns == ns &&
                                 (IsBoundClaim(data) || (release_.HasRecords() && IsCopiedResource(data)));
                        }));
  }

  void Keep(const Copy& copy, Role role) {
    reading_.copied.live.push_back({copy.ref, role, copy.uid, copy.resource_version, copy.body_id});
  }

  void Add(const ObjectRef& ref, Role role, json object) {
    Copy copy{ref, role, Text(object, "/metadata/uid"), Text(object, "/metadata/resourceVersion")};
    Body body = ToBody(Portable(std::move(object)));
    copy.body_id = body.id;
    if (role == Role::kInstance && live_.In(ref.ns) != nullptr) copy.namespace_uid = live_.In(ref.ns)->uid;
    if (const Copy* known = Known(ref, copy.uid); known == nullptr || known->body_id != body.id) {
      bytes_ += body.bytes.size();
      reading_.bodies.push_back(std::move(body));
    }
    reading_.copied.live.push_back(std::move(copy));
  }

  // The version that was listed, and no later one.
  absl::Status AddListed(const kube::Target& collection, const LiveObject& listed, Role role,
                         const std::string& volume = "") {
    if (const Copy* known = Known(listed.ref, listed.uid);
        known != nullptr && known->resource_version == listed.resource_version) {
      Keep(*known, role);
      return absl::OkStatus();
    }
    absl::StatusOr<json> object = client_.Get(collection.In(listed.ref.ns).Named(listed.ref.name));
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(object.status()));
    const char* field = IsClaim(listed.ref) ? "/metadata/uid" : "/metadata/resourceVersion";
    if (!object.ok() || Text(*object, field) != (IsClaim(listed.ref) ? listed.uid : listed.resource_version))
      return Aborted("{} has just changed", listed.ref);
    if (!volume.empty()) {
      const absl::StatusOr<json> bound = client_.Get(runtime::Volumes().Named(volume));
      BELAY_RETURN_IF_ERROR(IgnoreNotFound(bound.status()));
      if (bound.ok() && Text(*bound, "/spec/claimRef/uid") == listed.uid)
        (*object)[kVolumeMember] = Portable(*bound);
    }
    Add(listed.ref, role, *std::move(object));
    return absl::OkStatus();
  }

  absl::StatusOr<const Listed*> List(std::map<std::string, Listed>& cache, const kube::Target& target,
                                     const GroupKind& kind, const std::string& selector) const {
    if (const Listed* listed = FindOrNull(cache, target.ns)) return listed;
    Listed objects;
    const auto add = [&](std::string_view text) {
      const json metadata = ParseJson(text).value_or(json());
      LiveObject object = kube::ToLiveObject(metadata, kind);
      const bool is_token = !kube::Annotation(metadata, "kubernetes.io/service-account.uid").empty();
      if (!object.terminating && !is_token) objects.emplace(object.ref.name, object);
    };
    BELAY_RETURN_IF_ERROR(
        kube::List(client_, target, {.label_selector = selector, .metadata_only = true}, add).status());
    return &(cache[target.ns] = std::move(objects));
  }

  absl::Status ReadNamespace(const std::string& ns) {
    const ObjectRef ref{"", "Namespace", "", ns};
    const Copy* known = Known(ref, live_.In(ns) == nullptr ? "" : live_.In(ns)->uid);
    if (known != nullptr && !revised_ && !scope_.everything) {
      enabled_ ? Keep(*known, Role::kNamespace) : GiveUp(known->uid);
      return absl::OkStatus();
    }
    absl::StatusOr<json> object = client_.Get(runtime::Namespaces().Named(ns));
    if (!object.ok()) return IgnoreNotFound(object.status());
    if (LivesIn(ns) || Known(ref, Text(*object, "/metadata/uid")) != nullptr)
      Add(ref, Role::kNamespace, *std::move(object));
    return absl::OkStatus();
  }

  void GiveUp(const std::string& uid) { reading_.copied.given_up.insert(uid); }

  bool IsOwn(const LiveObject& secret) const {
    const NamespaceData* place = live_.In(secret.ref.ns);
    const auto is_own_owner = [&](const OwnerRef& owner) {
      const ClaimHolder* holder = place == nullptr ? nullptr : FindOrNull(place->holders, owner.ref);
      return listed_.Contains(owner.ref) ||
             (holder != nullptr &&
              std::ranges::any_of(std::views::keys(holder->claims), [&](const std::string& name) {
                return release_.FindData(ClaimRef(secret.ref.ns, name)) != nullptr;
              }));
    };
    return secret.mark == release_.mark() || listed_.Contains(secret.ref) ||
           std::ranges::any_of(secret.owners, is_own_owner) ||
           FindBy(release_.ledger.made_by_hooks, &Sighting::uid, secret.uid) != nullptr;
  }

  // An operator or a person may leave no trace on the Secret that holds a database's password, so those that
  // are nobody's are copied too.
  absl::Status ReadSecrets(const std::string& ns) {
    BELAY_ASSIGN_OR_RETURN(const Listed* secrets,
                           List(lists_.secrets, runtime::Secrets(ns), {"", "Secret"}, kNotRecordSelector));
    const bool lives_here = LivesIn(ns);
    for (const auto& [name, secret] : *secrets) {
      const Copy* known = Known(secret.ref, secret.uid);
      const bool foreign = secret.mark && secret.mark != release_.mark() && secret.owners.empty();
      const bool own = IsOwn(secret) || (known != nullptr && known->role == Role::kSecret);
      const bool fits = own || known != nullptr || (nearby_ < kMaxNearbySecrets && bytes_ < kMaxBytesRead);
      if (!enabled_ || foreign || !fits || (!lives_here && known == nullptr)) {
        GiveUp(secret.uid);
        continue;
      }
      nearby_ += own ? 0 : 1;
      BELAY_RETURN_IF_ERROR(AddListed(runtime::Secrets(), secret, own ? Role::kSecret : Role::kNearbySecret));
    }
    return absl::OkStatus();
  }

  absl::Status ReadClaims(const std::string& ns) {
    BELAY_ASSIGN_OR_RETURN(const Listed* claims, List(lists_.claims, runtime::VolumeClaims().In(ns),
                                                      ClaimRef("", "").group_kind(), ""));
    std::map<std::string_view, const DataObject*> entries;
    for (const DataObject& data : release_.ledger.data) {
      if (IsClaim(data.ref)) entries[data.uid] = &data;
    }
    for (const auto& [name, claim] : *claims) {
      const DataObject* data = entries[claim.uid];
      const bool moved = (data != nullptr && data->existence == Existence::kForeign) ||
                         (data == nullptr && claim.mark && claim.mark != release_.mark());
      // The ledger can forget a claim whose owner has gone, while its volume stays marked.
      const bool own =
          (data != nullptr && IsBoundClaim(*data)) || (!moved && Known(claim.ref, claim.uid) != nullptr);
      if (!enabled_ || !own) {
        GiveUp(claim.uid);
        continue;
      }
      const Claim* watched = live_.FindClaim(claim.ref);
      BELAY_RETURN_IF_ERROR(
          AddListed(runtime::VolumeClaims(), claim, Role::kData, watched == nullptr ? "" : watched->volume));
      for (const auto& [ref, holder] : live_.In(ns)->holders) {
        if (!teardown::IsBuiltInGroup(ref.group) && holder.claims.contains(name))
          reading_.copied.live.back().holders.push_back(ref);
      }
    }
    return absl::OkStatus();
  }

  // Helm's library names it after the program, whatever it calls itself when it writes a record.
  void ReadFieldManager() {
    if (release_.Deployed() == nullptr) return;
    for (const ManifestObject& listed :
         release_.Deployed()->record.contents.objects | std::views::take(kObjectsAskedForManager)) {
      const Resource* resource = catalog_.Find(listed.ref.group_kind());
      if (resource == nullptr) continue;
      reading_.copied.field_manager =
          kube::ManagerOfMarks(client_.GetMetadata(kube::TargetFor(*resource, listed.ref)).value_or(json()));
      if (!reading_.copied.field_manager.empty()) return;
    }
  }

  absl::Status ReadResources() {
    std::map<ObjectRef, std::string> uids;  // As the ledger has them.
    for (const auto& [ref, copy] : known_) {
      if (copy->role == Role::kData && !IsClaim(ref) && copy->gone_at == 0) uids[ref];
    }
    for (const DataObject& data : release_.ledger.data) {
      if (enabled_ && IsCopiedResource(data)) uids[catalog_.Scoped(data.ref)] = data.uid;
    }
    for (const auto& [ref, uid] : uids) {
      const bool asked = scope_.everything || (scope_.object && SameObject(*scope_.object, ref));
      const Copy* known = Known(ref, uid);
      // The ledger reads no resource while its release is being removed, and has a CRD that is being deleted
      // as live.
      const bool unchanged =
          known != nullptr && known->gone_at == 0 && !revised_ && !asked && !scope_.resources &&
          (IsCrd(ref) ? live_.FindCrd(ref.name) != nullptr && !has_instances_ : !release_.removal);
      if (unchanged) {
        Keep(*known, Role::kData);
      } else {
        BELAY_RETURN_IF_ERROR(ReadResource(ref, uid, asked));
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadResource(const ObjectRef& ref, const std::string& uid, bool with_instances) {
    BELAY_ASSIGN_OR_RETURN(const std::optional<LiveObject> object,
                           kube::ReadLiveObject(client_, catalog_, ref));
    if (!object || object->terminating) return absl::OkStatus();
    if (object->uid != uid) {
      GiveUp(object->uid);
      return absl::OkStatus();
    }
    if (const Copy* known = Known(ref, uid);
        known != nullptr && known->resource_version == object->resource_version) {
      Keep(*known, Role::kData);
    } else {
      BELAY_ASSIGN_OR_RETURN(json whole, client_.Get(kube::TargetFor(*catalog_.Find(ref.group_kind()), ref)));
      if (Text(whole, "/metadata/uid") != uid) return Aborted("{} has just changed", ref);
      Add(ref, Role::kData, std::move(whole));
    }
    if (const Resource* resource = with_instances && IsCrd(ref) ? catalog_.DefinedBy(ref.name) : nullptr)
      reading_.left_out.Update(
          WithContext(ReadInstances(*resource), "cannot copy the instances of " + ref.name));
    return absl::OkStatus();
  }

  absl::Status ReadInstances(const Resource& resource) {
    const GroupKind kind{resource.group, resource.kind};
    bool fits = true;
    const auto add = [&](std::string_view text) {
      fits = fits && ++instances_ <= kMaxInstances && bytes_ < kMaxBytesRead;
      json object = fits ? ParseJson(text).value_or(json()) : json();
      const LiveObject live = kube::ToLiveObject(object, kind);
      const DataObject* data = release_.FindData(live.ref);
      const bool copied_as_data = data != nullptr && data->uid == live.uid && IsCopiedResource(*data);
      if (fits && !live.terminating && !copied_as_data) Add(live.ref, Role::kInstance, std::move(object));
    };
    BELAY_RETURN_IF_ERROR(IgnoreNotFound(kube::List(client_, kube::TargetFor(resource), {}, add).status()));
    if (!fits)
      return ResourceExhausted("the journal takes {} of them, or {} MiB", kMaxInstances, kMaxBytesRead >> 20);
    reading_.copied.instance_kinds.insert(kind);
    return absl::OkStatus();
  }

  const kube::Client& client_;
  const Catalog& catalog_;
  const LiveData& live_;
  const Release& release_;
  const bool enabled_;
  const CopyScope& scope_;
  NamespaceLists& lists_;
  const ObjectSet listed_;
  std::map<ObjectRef, const Copy*> known_;  // Those of the newest point.
  bool revised_ = false;
  bool has_instances_ = false;
  int nearby_ = 0;
  int instances_ = 0;
  std::size_t bytes_ = 0;
  CopyReading reading_;
};

}  // namespace

bool HasObjectsToCopy(const ReleaseSnapshot& snapshot) {
  const Release& release = *snapshot.release;
  return core::RetentionOf(release.key, snapshot.settings) > Seconds() &&
         std::ranges::any_of(release.ledger.data, [&](const DataObject& data) {
           return IsBoundClaim(data) || (IsCopiedResource(data) && (release.HasRecords() || IsCrd(data.ref)));
         });
}

std::set<std::string> NamespacesToCopy(const Release& release) {
  std::set<std::string> namespaces;
  if (!release.tracking) namespaces.insert(release.key.ns);
  for (const DataObject& data : release.ledger.data) {
    if (IsBoundClaim(data) || IsCopiedResource(data)) namespaces.insert(data.ref.ns);
  }
  for (const Copy& copy : release.trash.copies) {
    if (copy.until == 0 && copy.gone_at == 0 && copy.role != Role::kInstance) namespaces.insert(copy.ref.ns);
  }
  namespaces.erase("");
  return namespaces;
}

absl::StatusOr<CopyReading> ReadCopies(const kube::Client& client, const Catalog& catalog,
                                       const LiveData& live, const ReleaseSnapshot& snapshot,
                                       const CopyScope& scope, NamespaceLists& lists) {
  return CopyReader(client, catalog, live, snapshot, scope, lists).Read();
}

}  // namespace belay::trash
