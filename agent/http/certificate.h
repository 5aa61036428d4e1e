// Makes P-256 keys and their X.509 certificates.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>

#include "agent/http/identity.h"
#include "agent/model/time.h"

namespace belay::http {

absl::StatusOr<KeyPair> MakeAuthority(Time not_before, Time not_after);

// InvalidArgument for a host that is neither an IP address nor a DNS name.
absl::StatusOr<KeyPair> MakeServingPair(const KeyPair& authority, std::span<const std::string> hosts,
                                        Time not_before, Time not_after);

// Whether both halves can be read and belong together.
bool IsSound(const KeyPair& pair);

}  // namespace belay::http
