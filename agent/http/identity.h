// The agent's own certificate authority and serving certificate.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "agent/model/time.h"

namespace belay::http {

// Both in PEM.
struct KeyPair {
  std::string certificate;
  std::string private_key;

  bool operator==(const KeyPair&) const = default;
};

// For one thread at a time.
class ServerIdentity {
 public:
  // Loads the identity kept in `dir`, or makes one, and renews what is due. `hosts` are DNS names or IP
  // addresses. `lifetime` is that of a serving certificate, at least 3 s; a CA lives ten times as long.
  static absl::StatusOr<std::unique_ptr<ServerIdentity>> Open(const std::filesystem::path& dir,
                                                              std::vector<std::string> hosts,
                                                              Seconds lifetime, Time now);

  // Whether anything changed. If so, publish ca_bundle() and then serve key_pair(). A new CA enters the
  // bundle one renewal before it signs, and the old one stays until its last certificate has expired.
  // On an error nothing changes.
  absl::StatusOr<bool> Renew(Time now);

  KeyPair key_pair() const;
  // PEM: every CA that a client should trust.
  std::string ca_bundle() const;
  // Of the serving certificate.
  Time expires() const;
  // When Renew next has work: at two thirds of the serving certificate's life.
  Time next_renewal() const;

  ~ServerIdentity();

 private:
  struct State;

  ServerIdentity(std::filesystem::path file, std::vector<std::string> hosts, Seconds lifetime);

  const std::filesystem::path file_;
  const std::vector<std::string> hosts_;
  const Seconds lifetime_;
  std::unique_ptr<State> state_;
};

}  // namespace belay::http
