// The plan of --take-ownership: what is taken and from whom, and what may not be.
//
// Data may change hands only where it stays guarded. The release that had it still lists it, and only an
// agent stops that release's Helm from deleting it.
#pragma once

#include "agent/operations/apply/drift.h"
#include "agent/operations/context.h"

namespace belay::operations {

class Taking {
 public:
  // `snapshot` is of the release that takes.
  Taking(Context& context, const Caller& caller, const ReleaseSnapshot& snapshot, v1::Plan& plan)
      : context_(context), caller_(caller), snapshot_(snapshot), plan_(plan) {}

  // For an existing object that is not the release's. `target` is what the chart makes of it.
  absl::Status Add(const json& target, const Drift& drift, v1::ObjectChange& change);
  // Adds the warnings or a refusal, once the plan has all its changes.
  void Finish();

 private:
  struct Owner {
    std::shared_ptr<const Release> release;
    std::vector<ObjectRef> objects;
    std::vector<ObjectRef> data;
    std::vector<ObjectRef> overwritten_secrets;
  };

  absl::StatusOr<Owner*> OwnerOf(const ReleaseKey& mark);
  void Judge(const Owner& owner);

  Context& context_;
  const Caller& caller_;
  const ReleaseSnapshot& snapshot_;
  v1::Plan& plan_;
  std::map<ReleaseKey, Owner> owners_;  // By their marks.
};

}  // namespace belay::operations
