// Errors, and early returns for absl::Status and absl::StatusOr.
#pragma once

#include <absl/status/statusor.h>

#include "agent/model/common.h"

#define BELAY_RETURN_IF_ERROR(expression) \
  if (absl::Status belay_status = (expression); !belay_status.ok()) return belay_status

#define BELAY_JOIN_EXPANDED(a, b) a##b
#define BELAY_JOIN(a, b) BELAY_JOIN_EXPANDED(a, b)

// BELAY_ASSIGN_OR_RETURN(const auto value, Function());
#define BELAY_ASSIGN_OR_RETURN(declaration, ...)                                                    \
  auto BELAY_JOIN(belay_result, __LINE__) = (__VA_ARGS__);                                          \
  if (!BELAY_JOIN(belay_result, __LINE__).ok()) return BELAY_JOIN(belay_result, __LINE__).status(); \
  declaration = *std::move(BELAY_JOIN(belay_result, __LINE__))

namespace belay {

// Such as NotFound("there is no {}", ref).
template <absl::StatusCode code>
inline constexpr auto kError = []<typename... Args>(fmt::format_string<Args...> text, Args&&... args) {
  return absl::Status(code, fmt::format(text, std::forward<Args>(args)...));
};
inline constexpr auto Aborted = kError<absl::StatusCode::kAborted>;
inline constexpr auto DataLoss = kError<absl::StatusCode::kDataLoss>;
inline constexpr auto FailedPrecondition = kError<absl::StatusCode::kFailedPrecondition>;
inline constexpr auto InvalidArgument = kError<absl::StatusCode::kInvalidArgument>;
inline constexpr auto NotFound = kError<absl::StatusCode::kNotFound>;
inline constexpr auto ResourceExhausted = kError<absl::StatusCode::kResourceExhausted>;
inline constexpr auto Unavailable = kError<absl::StatusCode::kUnavailable>;

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

inline absl::Status IgnoreNotFound(const absl::Status& status) {
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

// The same code, with "context: " before the message. OK stays OK.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  return status.ok() ? status : absl::Status(status.code(), std::string(context) + ": " + Message(status));
}

}  // namespace belay
