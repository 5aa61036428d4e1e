// Turns a release's ledger into the parts of its teardown.

#include "agent/core/teardown.h"

namespace belay::teardown {
namespace {

Source SourceOfListed(Origin origin) {
  if (origin == Origin::kHook) return Source::kHook;
  return origin == Origin::kCrdFolder ? Source::kCrdFolder : Source::kManifest;
}

class FormerParts {
 public:
  explicit FormerParts(Composition& composition) : parts_(composition.parts) {
    for (const Part& part : parts_) {
      if (part.source <= Source::kCrdFolder) listed_.Insert(part.ref);
    }
  }

  void Add(const ObjectRef& ref, Origin origin, bool keep, const std::string& uid = "") {
    if (listed_.Contains(ref)) return;
    listed_.Insert(ref);
    parts_.push_back(
        {.ref = ref, .source = SourceOfListed(origin), .uid = uid, .keep = keep, .former = uid.empty()});
  }

 private:
  std::vector<Part>& parts_;
  ObjectSet listed_;
};

}  // namespace

void AddFormerParts(Composition& composition, const Contents& contents) {
  FormerParts parts(composition);
  for (const ManifestObject& object : contents.objects) parts.Add(object.ref, Origin::kManifest, object.keep);
  for (const Hook& hook : contents.hooks) parts.Add(hook.object.ref, Origin::kHook, hook.object.keep);
  for (const ManifestObject& crd : contents.crds) parts.Add(crd.ref, Origin::kCrdFolder, crd.keep);
}

void AddLedgerParts(Composition& composition, const Ledger& ledger) {
  FormerParts parts(composition);
  for (const FormerObject& object : ledger.former) parts.Add(object.ref, object.origin, object.keep);
  for (const DataObject& data : ledger.data) {
    if (!IsListed(data.origin) || !data.MayExist()) continue;
    // No record names a subchart's CRD, so its UID is the evidence.
    parts.Add(data.ref, data.origin, false, data.origin == Origin::kCrdFolder ? data.uid : "");
  }
  ObjectSet data;
  for (const DataObject& each : ledger.data) data.Insert(each.ref);
  for (Part& part : composition.parts) part.data = data.Contains(part.ref);
  AddUnlistedClaims(composition, ledger);
}

void AddUnlistedClaims(Composition& composition, const Ledger& ledger) {
  for (const DataObject& data : ledger.data) {
    if (IsListed(data.origin) || data.origin == Origin::kMadeByHook || !data.MayExist()) continue;
    composition.parts.push_back(
        {data.ref, data.origin == Origin::kOwner ? Source::kOperatorClaim : Source::kClaimTemplate,
         data.uid});
  }
}

void AddSharedData(Composition& composition, const Release& other) {
  for (const DataObject& data : other.ledger.data) {
    if (data.existence == Existence::kLive && (!IsListed(data.origin) || data.origin == Origin::kCrdFolder))
      composition.shared.emplace(data.ref, "release " + ToString(other.key));
  }
}

}  // namespace belay::teardown
