#include "agent/operations/apply/field_managers.h"

#include "agent/base/status.h"
#include "agent/kube/conflict.h"

namespace belay::operations {

bool RenameApplier(json& object, const std::string& from, const std::string& to) {
  json others = json::array();
  json merged;
  bool found = false;
  for (const json& entry : At(object, "/metadata/managedFields")) {
    const std::string manager = Text(entry, "/manager");
    if (Text(entry, "/operation") != "Apply" || entry.contains("subresource") ||
        (manager != from && manager != to)) {
      others.push_back(entry);
      continue;
    }
    found |= manager == from;
    merged.update(entry, /*merge_objects=*/true);
  }
  if (!found) return false;
  merged["manager"] = to;
  others.push_back(std::move(merged));
  object["metadata"]["managedFields"] = std::move(others);
  return true;
}

absl::Status HandFieldsOver(const kube::Client& client, const Catalog& catalog,
                            const std::set<ObjectRef>& refs, const std::string& from, const std::string& to) {
  absl::Status status;
  for (const ObjectRef& ref : refs) {
    const Resource* resource = catalog.Find(ref.group_kind());
    if (resource == nullptr) continue;
    const kube::Target target = kube::TargetFor(*resource, ref);
    const absl::Status handed = kube::RetryOnConflict([&]() -> absl::Status {
      BELAY_ASSIGN_OR_RETURN(json object, client.GetMetadata(target));
      if (!RenameApplier(object, from, to)) return absl::OkStatus();
      const json metadata = {{"resourceVersion", Text(object, "/metadata/resourceVersion")},
                             {"managedFields", At(object, "/metadata/managedFields")}};
      return client.MergePatch(target, {{"metadata", metadata}}).status();
    });
    status.Update(
        WithContext(IgnoreNotFound(handed), fmt::format("cannot hand the fields of {} to {}", ref, to)));
  }
  return status;
}

}  // namespace belay::operations
