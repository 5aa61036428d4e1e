// Reads AdmissionReviews and writes their answers.
#pragma once

#include <absl/status/statusor.h>

#include "agent/base/json.h"
#include "agent/core/admit.h"

namespace belay::admission {

inline constexpr std::string_view kPodNameExtra = "authentication.kubernetes.io/pod-name";

struct Review {
  std::string uid;
  core::Verb verb = core::Verb::kDelete;
  GroupKind kind;
  std::string user;
  std::string pod;  // The one whose token made the request, if any.
  bool dry_run = false;
  // Each holds only "metadata", which is null for an object that the request does not have, and what binds a
  // volume to its claim.
  json before;
  json after;
  std::string secret;      // The whole new object, when it is a Secret.
  std::string old_secret;  // And the whole old one.
  bool same_data = false;  // It updates a Secret, and leaves Helm's record in it as it is.
  json options;            // DeleteOptions and the like.
};

// InvalidArgument for anything but a CREATE, UPDATE or DELETE with the objects that go with it.
absl::StatusOr<Review> ParseReview(std::string_view body);

struct Answer {
  enum class Code : std::uint16_t {
    kForbidden = 403,
    kNotFound = 404,  // Helm takes the object for deleted, and goes on.
    kLocked = 423,    // It is a matter of waiting. Sveltos sits out a retry after a Forbidden.
  };

  std::string refusal;  // Empty to allow.
  std::string warning;  // Shown to the client.
  Code code = Code::kForbidden;
};

std::string RenderAnswer(const Review& review, const Answer& answer);

}  // namespace belay::admission
