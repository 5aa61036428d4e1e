#include "agent/core/claim_holders.h"

#include <charconv>

namespace belay::core {
namespace {

std::optional<int> OrdinalOf(std::string_view suffix) {
  int ordinal = -1;
  std::from_chars(suffix.data(), suffix.data() + suffix.size(), ordinal);
  return ordinal >= 0 && std::to_string(ordinal) == suffix ? std::optional(ordinal) : std::nullopt;
}

// The holders at and above `direct`.
std::vector<ClaimHolder*> HoldersAbove(std::vector<OwnerRef> direct, const Owners& owners,
                                       NamespaceData& data) {
  std::vector<ClaimHolder*> holders;
  std::set<std::string> visited;
  while (!direct.empty()) {
    const LiveObject* owner = FindOrNull(owners, direct.back().uid);
    direct.pop_back();
    if (owner == nullptr || IsPod(owner->ref) || !visited.insert(owner->uid).second) continue;
    holders.push_back(
        &data.holders.try_emplace(owner->ref, ClaimHolder{owner->uid, owner->mark}).first->second);
    holders.back()->takes_claims = true;
    Append(direct, owner->owners);
  }
  return holders;
}

void TraceTemplates(const std::string& name, const StatefulSet& set, const ClaimsByName& claims,
                    ClaimHolder& holder) {
  for (const std::string& claim_template : set.templates) {
    for (const auto& [claim_name, ordinal] : ClaimsOfTemplate(claims, claim_template, name)) {
      const Claim& claim = *claims.at(claim_name);
      const bool operated = std::ranges::any_of(
          claim.owners, [&](const OwnerRef& owner) { return owner.uid != set.uid && !IsPod(owner.ref); });
      // With no replicas it is only stopped, and its claims hold all the data there is.
      const bool surplus =
          set.replicas > 0 && (ordinal < set.first_ordinal || ordinal - set.first_ordinal >= set.replicas);
      holder.claims[claim_name] = {operated ? Origin::kOwner : Origin::kClaimTemplate,
                                   surplus || GoesWithPod(claim)};
      holder.keep = holder.keep || (set.deletes_claims && claim.keep);
    }
  }
}

}  // namespace

std::map<std::string, int> ClaimsOfTemplate(const ClaimsByName& claims, const std::string& claim_template,
                                            const std::string& stateful_set) {
  const std::string prefix = fmt::format("{}-{}-", claim_template, stateful_set);
  std::map<std::string, int> ordinals;
  for (auto each = claims.lower_bound(prefix); each != claims.end() && each->first.starts_with(prefix);
       ++each) {
    if (const std::optional<int> ordinal = OrdinalOf(std::string_view(each->first).substr(prefix.size())))
      ordinals.emplace(each->first, *ordinal);
  }
  return ordinals;
}

void TraceClaims(const std::string& ns, const std::map<std::string, StatefulSet>& stateful_sets,
                 const Owners& owners, NamespaceData& data) {
  for (const auto& [name, set] : stateful_sets) {
    ClaimHolder& holder = data.holders[{"apps", "StatefulSet", ns, name}];
    holder = {set.uid, set.mark, holder.takes_claims || set.deletes_claims, set.deletes_claims && set.keep};
    TraceTemplates(name, set, data.claims, holder);
    if (set.deletes_scaled_claims) {
      for (const auto& [claim, tie] : holder.claims) data.deleted_when_scaled.insert(claim);
    }
    for (ClaimHolder* above : HoldersAbove(set.owners, owners, data)) {
      for (const auto& [claim, tie] : holder.claims) above->claims.try_emplace(claim);
      above->keep = above->keep || holder.keep;
    }
  }
  for (const auto& [name, claim] : data.claims) {
    if (claim->mark && claim->owners.empty()) data.marked.insert(*claim->mark);
    for (ClaimHolder* above : HoldersAbove(claim->owners, owners, data)) {
      above->claims.try_emplace(name);
      above->keep = above->keep || claim->keep;
    }
  }
}

bool GoesWithPod(const Claim& claim) {
  return std::ranges::any_of(claim.owners, [](const OwnerRef& owner) { return IsPod(owner.ref); });
}

}  // namespace belay::core
