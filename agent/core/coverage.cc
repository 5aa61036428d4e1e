#include "agent/core/coverage.h"

#include "agent/core/claim_holders.h"
#include "agent/core/classify.h"
#include "agent/core/consent.h"
#include "agent/core/volumes.h"

namespace belay::core {
namespace {

Cover CoverOf(const ReleaseSnapshot& snapshot, const DataObject* data, const LiveObject& object) {
  if (data != nullptr && !data->IsGuarded()) return data->scaled_away ? Cover::kScaledAway : Cover::kOperator;
  if (!GuardsData(snapshot.release->key, snapshot.settings)) return Cover::kPolicy;
  if (object.allow_delete || DataConsent(snapshot, object)) return Cover::kPermitted;
  const Origin origin = data == nullptr ? Origin::kManifest : data->origin;
  if (origin == Origin::kHook) return Cover::kHook;
  if (origin == Origin::kMadeByHook) return Cover::kMadeByHook;
  return origin == Origin::kClaimTemplate ? Cover::kClaimTemplate : Cover::kManifest;
}

}  // namespace

std::string_view ToString(Cover cover) {
  constexpr std::array<std::string_view, kCovers.size()> kNames = {
      "manifest",  "hook",   "made-by-hook", "claim-template", "scaled-away", "operator",
      "ephemeral", "policy", "permitted",    "not-enforcing",  "no-release"};
  return kNames.at(static_cast<std::size_t>(cover));
}

void CoverClaims(std::span<const ReleaseSnapshot> snapshots, const LiveData& live, bool enforcing,
                 absl::FunctionRef<void(const ClaimCoverage&)> visit) {
  std::multimap<std::string_view, std::pair<const ReleaseSnapshot*, const DataObject*>> entries;  // By UID.
  for (const ReleaseSnapshot& snapshot : snapshots) {
    for (const DataObject& data : snapshot.release->ledger.data) {
      if (IsClaim(data.ref) && data.existence == Existence::kLive)
        entries.emplace(data.uid, std::pair(&snapshot, &data));
    }
  }
  const auto snapshot_of = [&](const ReleaseKey& key) {
    const auto found = std::ranges::lower_bound(
        snapshots, key, {}, [](const ReleaseSnapshot& each) { return each.release->key; });
    return found != snapshots.end() && found->release->key == key
               ? *found
               : ReleaseSnapshot{std::make_shared<const Release>(Release{.key = key})};
  };
  for (const auto& [ns, place] : live.namespaces) {
    for (const auto& [name, claim] : place->claims) {
      ClaimCoverage row{.object = {.ref = ClaimRef(ns, name),
                                   .uid = claim->uid,
                                   .created = claim->created,
                                   .mark = claim->mark,
                                   .keep = claim->keep,
                                   .allow_delete = claim->allow_delete,
                                   .owners = claim->owners},
                        .claim = *claim,
                        .cover = GoesWithPod(*claim) ? Cover::kEphemeral : Cover::kNoRelease,
                        .deleted_when_scaled = place->deleted_when_scaled.contains(name)};
      // One refusal is enough.
      const auto consider = [&](const ReleaseSnapshot& snapshot, const DataObject* data) {
        const ReleaseKey& key = snapshot.release->key;
        // The watch on namespaces may be behind that on claims.
        const std::string namespace_uid = place->created <= claim->created ? place->uid : "";
        if (const Seconds time = RetentionOf(key, snapshot.settings);
            time > (row.mark ? row.mark->retention : Seconds()))
          row.mark = {key, claim->uid, namespace_uid, time};
        if (IsGuarded(row.cover)) return;
        row.release = key;
        row.cover = CoverOf(snapshot, data, row.object);
      };
      for (auto [entry, end] = entries.equal_range(claim->uid); entry != end; ++entry)
        consider(*entry->second.first, entry->second.second);
      if (!row.release && claim->mark) {
        if (const ReleaseSnapshot marked = snapshot_of(live.OwnerOf(*claim->mark));
            OwnsData(*marked.release, row.object))
          consider(marked, nullptr);
      }
      if (!enforcing && IsGuarded(row.cover)) row.cover = Cover::kNotEnforcing;
      visit(row);
    }
  }
}

}  // namespace belay::core
