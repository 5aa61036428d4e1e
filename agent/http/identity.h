// The agent's own certificate authority and serving certificate.
#pragma once

#include <absl/status/statusor.h>

#include <filesystem>
#include <span>

#include "agent/model/common.h"

namespace belay::http {

// Both in PEM.
struct KeyPair {
  std::string certificate;
  std::string private_key;

  bool operator==(const KeyPair&) const = default;
};

struct Issued {
  KeyPair pair;
  Time at{};
  Time expires{};

  Time renewal() const { return at + (expires - at) * 2 / 3; }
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

  KeyPair key_pair() const { return serving_.pair; }
  // PEM: every CA that a client should trust.
  std::string ca_bundle() const;
  // Of the serving certificate.
  Time expires() const { return serving_.expires; }
  // When Renew next has work: at two thirds of the serving certificate's life.
  Time next_renewal() const { return serving_.renewal(); }

 private:
  bool Load(const std::string& text);
  absl::Status RollAuthorities(Time now);

  std::filesystem::path file_;  // One, so that a certificate and its authority are replaced together.
  std::vector<std::string> hosts_;
  Seconds lifetime_{};
  bool has_hosts_ = false;  // The serving certificate names just those.
  Issued serving_;
  Issued signer_;
  std::optional<Issued> successor_;
  std::optional<Issued> predecessor_;  // Its `expires` is that of the last certificate that it signed.
};

// Makes P-256 keys and their X.509 certificates.

absl::StatusOr<KeyPair> MakeAuthority(Time not_before, Time not_after);

// InvalidArgument for a host that is neither an IP address nor a DNS name.
absl::StatusOr<KeyPair> MakeServingPair(const KeyPair& authority, std::span<const std::string> hosts,
                                        Time not_before, Time not_after);

// Whether both halves can be read and belong together.
bool IsSound(const KeyPair& pair);

}  // namespace belay::http
