// Surveys and plans a Composition's removal. It knows nothing of Helm's records, or of any engine's.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "agent/model/policy.h"
#include "agent/operations/context.h"
#include "agent/operations/teardown/reader.h"
#include "belay/v1/action.pb.h"

namespace belay::teardown {

// The request's flags and the policies' settings together.
struct Terms {
  Options options;
  TeardownSettings settings;
  bool skip_unrunnable_hooks = false;
  bool abandon_blocked = false;
  Seconds timeout{};
};

// A flag that the request leaves unset takes the policy's value.
absl::StatusOr<Terms> TermsOf(const v1::DeleteSpec& spec, const TeardownSettings& settings);

// What is to go, on which terms, and the newest plan for it.
struct Draft {
  operations::Context& context;
  const operations::Caller& caller;
  Composition composition;
  Terms terms;
  // Prepare sets these three.
  Reader reader{caller.client, nullptr};
  Survey survey;
  Plan plan;

  // Surveys the cluster and plans. Changes nothing.
  absl::Status Prepare();
  // The data objects that the plan deletes.
  std::vector<Sighting> Data() const;
  // Adds the steps, changes and warnings of what was prepared. `closing`, unless empty, is the step of
  // TeardownBackend::Close. Fails if the caller may not delete all of it.
  absl::Status Describe(v1::Plan& shown, const std::string& closing, const std::string& why = "") const;
};

// Adds the parts that the Subscriptions and ClusterServiceVersions in `going` lead to, and marks as shared
// what other operators need. Makes no request on a cluster without OLM.
absl::Status AddOlmParts(const Reader& reader, const std::set<ObjectRef>& going, Composition& composition);

}  // namespace belay::teardown
