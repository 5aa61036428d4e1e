#include "agent/trash/copy_format.h"

#include "agent/base/crypto.h"

namespace belay::trash {

json Portable(json object) {
  object.erase("status");
  json& metadata = object["metadata"];
  for (const char* field : {"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
                            "deletionGracePeriodSeconds", "finalizers", "selfLink"})
    metadata.erase(field);
  if (At(metadata, "/annotations").is_object()) metadata["annotations"].erase("belay.dev/allow-delete");
  json managers = Filtered(At(metadata, "/managedFields"), [](const json& entry) {
    return entry.is_object() && Text(entry, "/subresource") != "status";
  });
  for (json& entry : managers) entry.erase("time");
  metadata["managedFields"] = std::move(managers);
  return object;
}

Body ToBody(const json& portable) {
  std::string bytes = DumpJson(portable);
  return {Sha256Hex(bytes), std::move(bytes)};
}

}  // namespace belay::trash
