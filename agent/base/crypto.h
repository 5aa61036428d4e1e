// Digests, random bytes and authenticated encryption. Every function is thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "agent/model/common.h"

struct evp_md_ctx_st;

namespace belay {

// SHA-256 of input that arrives in pieces.
class Sha256 {
 public:
  Sha256();
  void Update(std::string_view bytes);
  // 64 lower-case hex digits. Call it once.
  std::string FinishHex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string Sha256Hex(std::string_view bytes);

// `bytes` unpredictable bytes, as twice as many hex digits.
std::string RandomHex(std::size_t bytes);

inline constexpr std::size_t kSealKeyBytes = 32;
// How much longer than its plaintext a seal is.
inline constexpr std::size_t kSealOverheadBytes = 28;

// A key of kSealKeyBytes for one purpose, which tells nothing of `key`: HMAC-SHA-256 of `purpose`.
std::string DeriveKey(std::string_view key, std::string_view purpose);

// AES-256-GCM with a random nonce: nonce, ciphertext, tag. Requires a key of kSealKeyBytes.
// `associated` is not stored, and Open needs the same text again.
std::string Seal(std::string_view key, std::string_view plaintext, std::string_view associated);

// DataLoss when the key, the sealed bytes or `associated` differ from Seal's.
absl::StatusOr<std::string> Open(std::string_view key, std::string_view sealed, std::string_view associated);

}  // namespace belay
