// agent/admission/policy.yaml as a function. tests/integration/admission checks it against the real one.
// It shares no code with the core, whose plan it judges by.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "agent/model/object.h"

namespace belay::simulation {

// What the policy reads of one request.
struct PolicyRequest {
  enum class Verb : std::uint8_t { kCreate, kUpdate, kDelete };
  enum class Propagation : std::uint8_t { kUnset, kCascade, kOrphan };

  Verb verb = Verb::kDelete;
  // As it is stored; for a creation, as it would be. A record is a Secret with a record's name and a
  // `status_label`. `hook_events` are those of Helm's annotation and of a tracking source's together.
  LiveObject object;
  std::string user;
  bool namespace_terminating = false;

  std::string tracking_id;     // Of a creation: what a tracking annotation has before its first colon.
  std::string instance_label;  // Of a creation.
  std::string new_status;      // Of an update: the label `status` as it is written.
  bool changes_data = true;    // Of an update.
  Propagation propagation = Propagation::kUnset;
  bool by_uid = false;  // A deletion with a UID precondition.
};

// `annotations` are the parameter's. The policy's rules are taken to match the request's kind.
bool PolicyRefuses(const std::map<std::string, std::string>& annotations, const PolicyRequest& request);

}  // namespace belay::simulation
