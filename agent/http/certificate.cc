#include "agent/http/identity.h"

#include <absl/strings/ascii.h>
#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"

namespace belay::http {
namespace {

constexpr std::size_t kMaxDnsName = 253;
constexpr int kSerialBits = 127;

template <typename T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;
using Bio = Owned<BIO, BIO_free_all>;

struct Credential {
  Owned<X509, X509_free> certificate;
  Owned<EVP_PKEY, EVP_PKEY_free> key;
};

Bio Reader(const std::string& pem) { return Bio(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size()))); }

std::string Written(const Bio& bio) {
  char* data = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(bio.get(), &data));
  return {data, size};
}

Credential Parse(const KeyPair& pair) {
  Credential parsed;
  parsed.certificate.reset(PEM_read_bio_X509(Reader(pair.certificate).get(), nullptr, nullptr, nullptr));
  parsed.key.reset(PEM_read_bio_PrivateKey(Reader(pair.private_key).get(), nullptr, nullptr, nullptr));
  return parsed;
}

absl::Status OpenSslError() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return absl::InternalError(
      fmt::format("cannot make a certificate: {}", reason == nullptr ? "OpenSSL failed" : reason));
}

// Only checked text gets into the extension's value, where a comma would start another name.
absl::StatusOr<std::string> AltName(const std::string& host) {
  in6_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1) {
    return "IP:" + host;
  }
  const bool is_name = !host.empty() && host.size() <= kMaxDnsName && std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_';
  });
  if (is_name) return "DNS:" + host;
  return InvalidArgument("\"{}\" is neither an IP address nor a DNS name", host);
}

bool Describe(X509* certificate, const std::string& name, Time not_before, Time not_after) {
  const Owned<BIGNUM, BN_free> serial(BN_new());
  const std::vector<unsigned char> common_name(name.begin(), name.end());
  return serial && X509_set_version(certificate, X509_VERSION_3) == 1 &&
         BN_rand(serial.get(), kSerialBits, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
         BN_to_ASN1_INTEGER(serial.get(), X509_get_serialNumber(certificate)) != nullptr &&
         ASN1_TIME_set(X509_getm_notBefore(certificate), not_before.time_since_epoch().count()) != nullptr &&
         ASN1_TIME_set(X509_getm_notAfter(certificate), not_after.time_since_epoch().count()) != nullptr &&
         X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
                                    common_name.data(), static_cast<int>(common_name.size()), -1, 0) == 1;
}

// Self-signed when `issuer` is null. Extensions are NIDs with values in the syntax of x509v3_config(5).
absl::StatusOr<KeyPair> Issue(const Credential* issuer, const std::string& name, Time not_before,
                              Time not_after, const std::vector<std::pair<int, std::string>>& extensions) {
  Credential made;
  made.certificate.reset(X509_new());
  made.key.reset(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
  X509* certificate = made.certificate.get();
  const Credential& signer = issuer == nullptr ? made : *issuer;
  if (!made.certificate || !made.key || !signer.certificate || !signer.key ||
      !Describe(certificate, name, not_before, not_after) ||
      X509_set_pubkey(certificate, made.key.get()) != 1 ||
      X509_set_issuer_name(certificate, X509_get_subject_name(signer.certificate.get())) != 1) {
    return OpenSslError();
  }

  X509V3_CTX context{};
  X509V3_set_ctx(&context, signer.certificate.get(), certificate, nullptr, nullptr, 0);
  for (const auto& [nid, value] : extensions) {
    const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
        X509V3_EXT_nconf_nid(nullptr, &context, nid, value.c_str()));
    if (!extension || X509_add_ext(certificate, extension.get(), -1) != 1) return OpenSslError();
  }

  const Bio certificate_pem(BIO_new(BIO_s_mem()));
  const Bio key_pem(BIO_new(BIO_s_mem()));
  if (X509_sign(certificate, signer.key.get(), EVP_sha256()) == 0 ||
      PEM_write_bio_X509(certificate_pem.get(), certificate) != 1 ||
      PEM_write_bio_PrivateKey(key_pem.get(), made.key.get(), nullptr, nullptr, 0, nullptr, nullptr) != 1) {
    return OpenSslError();
  }
  return KeyPair{.certificate = Written(certificate_pem), .private_key = Written(key_pem)};
}

}  // namespace

absl::StatusOr<KeyPair> MakeAuthority(Time not_before, Time not_after) {
  // Two authorities share a bundle during a rollover, and clients look an issuer up by its name.
  return Issue(nullptr, "belay CA " + RandomHex(4), not_before, not_after,
               {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                {NID_key_usage, "critical,keyCertSign"},
                {NID_subject_key_identifier, "hash"}});
}

absl::StatusOr<KeyPair> MakeServingPair(const KeyPair& authority, std::span<const std::string> hosts,
                                        Time not_before, Time not_after) {
  std::vector<std::string> names;
  for (const std::string& host : hosts) {
    BELAY_ASSIGN_OR_RETURN(names.emplace_back(), AltName(host));
  }
  const Credential issuer = Parse(authority);
  return Issue(&issuer, "belay agent", not_before, not_after,
               {{NID_basic_constraints, "critical,CA:FALSE"},
                {NID_key_usage, "critical,digitalSignature"},
                {NID_ext_key_usage, "serverAuth"},
                {NID_authority_key_identifier, "keyid"},
                {NID_subject_alt_name, fmt::format("{}", fmt::join(names, ","))}});
}

bool IsSound(const KeyPair& pair) {
  const Credential parsed = Parse(pair);
  const bool sound = parsed.certificate && parsed.key &&
                     X509_check_private_key(parsed.certificate.get(), parsed.key.get()) == 1;
  ERR_clear_error();
  return sound;
}

}  // namespace belay::http
