// Early returns for absl::Status and absl::StatusOr.
#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <utility>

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

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

// The same code, with "context: " before the message. OK stays OK.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  return status.ok() ? status : absl::Status(status.code(), std::string(context) + ": " + Message(status));
}

}  // namespace belay
