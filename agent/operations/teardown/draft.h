// Surveys and plans a Composition's removal. It knows nothing of Helm's records, or of any engine's.
#pragma once

#include <absl/status/statusor.h>

#include "agent/model/policy.h"
#include "agent/model/release.h"
#include "agent/model/teardown.h"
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

// What a Helm release consists of, by its records and the journal.

// An uninstalling record's description says how far a teardown got, to whichever belay comes next.
inline constexpr std::string_view kRunningHooks = "Deletion by belay in progress: pre-delete hooks";
inline constexpr std::string_view kRemovingObjects = "Deletion by belay in progress: removing objects";

absl::StatusOr<Composition> Compose(operations::Context& context, const operations::Caller& caller,
                                    const Release& release);

void AddClaimPrefixes(Composition& composition, const std::string& ns, const json& stateful_set);
// What hooks were seen to create, and what earlier teardowns traced.
void AddJournaledParts(Composition& composition, const Release& release);

}  // namespace belay::teardown
