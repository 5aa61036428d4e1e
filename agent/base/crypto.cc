#include "agent/base/crypto.h"

#include <absl/strings/escaping.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>
#include <openssl/sha.h>
#include <spdlog/spdlog.h>

#include <cstdlib>
#include <source_location>

#include "agent/base/status.h"

namespace belay {
namespace {

constexpr std::size_t kNonceBytes = 12;
constexpr std::size_t kTagBytes = 16;
static_assert(kNonceBytes + kTagBytes == kSealOverheadBytes);

// These calls fail only without memory or randomness, and no result is safe to use then.
void Require(bool succeeded, std::source_location where = std::source_location::current()) {
  if (succeeded) return;
  spdlog::critical("cryptography failed in {}", where.function_name());
  std::abort();
}

unsigned char* Bytes(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }
const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

int Length(std::string_view text) {
  Require(std::in_range<int>(text.size()));
  return static_cast<int>(text.size());
}

std::string RandomBytes(std::size_t count) {
  std::string bytes(count, '\0');
  Require(RAND_bytes(Bytes(bytes), Length(bytes)) == 1);
  return bytes;
}

using Cipher = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

Cipher StartCipher(std::string_view key, std::string_view nonce, std::string_view associated, bool encrypt) {
  Cipher cipher(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  Require(cipher != nullptr && key.size() == kSealKeyBytes);
  Require(EVP_CipherInit_ex(cipher.get(), EVP_aes_256_gcm(), nullptr, Bytes(key), Bytes(nonce),
                            encrypt ? 1 : 0) == 1);
  int written = 0;
  Require(associated.empty() ||
          EVP_CipherUpdate(cipher.get(), nullptr, &written, Bytes(associated), Length(associated)) == 1);
  return cipher;
}

void Transform(const Cipher& cipher, std::string_view input, unsigned char* output) {
  int written = 0;
  Require(input.empty() ||
          EVP_CipherUpdate(cipher.get(), output, &written, Bytes(input), Length(input)) == 1);
}

// GCM is a stream mode: finishing writes nothing.
bool Finish(const Cipher& cipher) {
  unsigned char unused = 0;
  int written = 0;
  return EVP_CipherFinal_ex(cipher.get(), &unused, &written) == 1;
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  Require(context_ != nullptr && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::Update(std::string_view bytes) {
  Require(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha256::FinishHex() {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  Require(EVP_DigestFinal_ex(context_.get(), Bytes(digest), nullptr) == 1);
  return absl::BytesToHexString(digest);
}

std::string Sha256Hex(std::string_view bytes) {
  Sha256 hash;
  hash.Update(bytes);
  return hash.FinishHex();
}

std::string RandomHex(std::size_t bytes) { return absl::BytesToHexString(RandomBytes(bytes)); }

std::string DeriveKey(std::string_view key, std::string_view purpose) {
  static_assert(kSealKeyBytes == SHA256_DIGEST_LENGTH);
  std::string derived(kSealKeyBytes, '\0');
  Require(HMAC(EVP_sha256(), key.data(), Length(key), Bytes(purpose), purpose.size(), Bytes(derived),
               nullptr) != nullptr);
  return derived;
}

std::string Seal(std::string_view key, std::string_view plaintext, std::string_view associated) {
  std::string sealed = RandomBytes(kNonceBytes);
  const Cipher cipher = StartCipher(key, sealed, associated, /*encrypt=*/true);
  sealed.resize(kNonceBytes + plaintext.size() + kTagBytes);
  Transform(cipher, plaintext, Bytes(sealed) + kNonceBytes);
  unsigned char* tag = Bytes(sealed) + kNonceBytes + plaintext.size();
  Require(Finish(cipher) && EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_GET_TAG, kTagBytes, tag) == 1);
  return sealed;
}

absl::StatusOr<std::string> Open(std::string_view key, std::string_view sealed, std::string_view associated) {
  if (sealed.size() < kNonceBytes + kTagBytes) return DataLoss("the sealed data is cut short");
  const Cipher cipher = StartCipher(key, sealed.substr(0, kNonceBytes), associated, /*encrypt=*/false);
  std::string plaintext(sealed.size() - kNonceBytes - kTagBytes, '\0');
  Transform(cipher, sealed.substr(kNonceBytes, plaintext.size()), Bytes(plaintext));
  std::string tag(sealed.substr(sealed.size() - kTagBytes));
  Require(EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()) == 1);
  if (!Finish(cipher)) return DataLoss("the seal does not match");
  return plaintext;
}

}  // namespace belay
