// Finds out who a caller is, as the API server would.
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <grpcpp/server_context.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include "agent/api/endpoint.h"
#include "agent/api/logins.h"
#include "agent/api/service.h"
#include "agent/base/status.h"

namespace belay::api {
namespace {

using operations::Caller;

constexpr std::string_view kBearer = "Bearer ";
constexpr std::size_t kMaxTokenBytes = 16384;

// What came with a call.
struct Presented {
  std::string authorization;    // The header.
  std::string certificate_pem;  // Already verified against the cluster's client CA.
  std::string impersonate_user;
  std::vector<std::string> impersonate_groups;
  bool lends_token = false;
};

Presented PresentedWith(const grpc::ServerContext& call) {
  Presented presented;
  for (const auto& [key, bytes] : call.client_metadata()) {
    std::string value(bytes.data(), bytes.size());
    if (key == "authorization") presented.authorization = value;
    if (key == kLendToken) presented.lends_token = true;
    if (key == kImpersonateUser) presented.impersonate_user = value;
    if (key == kImpersonateGroup) presented.impersonate_groups.push_back(value);
  }
  if (const auto peer = call.auth_context()) {
    for (const grpc::string_ref& pem : peer->FindPropertyValues("x509_pem_cert")) {
      presented.certificate_pem.assign(pem.data(), pem.size());
    }
  }
  return presented;
}

std::vector<std::string> NameParts(const X509_NAME* name, int field) {
  std::vector<std::string> parts;
  for (int at = X509_NAME_get_index_by_NID(name, field, -1); at >= 0;
       at = X509_NAME_get_index_by_NID(name, field, at)) {
    unsigned char* text = nullptr;
    const int length = ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, at)));
    if (length >= 0) parts.emplace_back(text, text + length);
    OPENSSL_free(text);
  }
  return parts;
}

absl::StatusOr<kube::Identity> FromCertificate(const std::string& pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(
      PEM_read_bio_X509(input.get(), nullptr, nullptr, nullptr), X509_free);
  // A connection can outlive the certificate that opened it.
  if (certificate == nullptr || X509_cmp_current_time(X509_get0_notAfter(certificate.get())) <= 0) {
    return absl::UnauthenticatedError("the client certificate has expired");
  }
  const X509_NAME* subject = X509_get_subject_name(certificate.get());
  const std::vector<std::string> names = NameParts(subject, NID_commonName);
  if (names.empty() || names.back().empty())
    return absl::UnauthenticatedError("the client certificate has no common name");
  kube::Identity identity{.user = names.back(), .groups = NameParts(subject, NID_organizationName)};
  identity.groups.emplace_back("system:authenticated");
  return identity;
}

Caller As(const operations::Context& context, const kube::Identity& identity) {
  return {identity.user, context.client.As(identity), identity};
}

kube::Client WithToken(const kube::Client& client, std::string token) {
  const kube::Config& own = client.config();
  return client.Elsewhere({.server = own.server,
                           .ca_pem = own.ca_pem,
                           .tls_server_name = own.tls_server_name,
                           .proxy_url = own.proxy_url,
                           .insecure = own.insecure,
                           .credentials = {.token = std::move(token)}});
}

absl::StatusOr<Caller> FromToken(const operations::Context& context, Logins& logins,
                                 const Presented& presented) {
  const std::string& header = presented.authorization;
  if (header.size() > kMaxTokenBytes) return absl::UnauthenticatedError("a token has at most 16 KiB");
  if (!absl::StartsWithIgnoreCase(header, std::string(kBearer)) || header.size() == kBearer.size()) {
    return absl::UnauthenticatedError("send a Kubernetes bearer token or client certificate");
  }
  const std::string token = header.substr(kBearer.size());
  if (token.starts_with(kLoginTokenPrefix)) {
    BELAY_ASSIGN_OR_RETURN(const kube::Identity identity, logins.Redeem(token));
    return As(context, identity);
  }
  const auto review =
      context.client.Create({"authentication.k8s.io", "v1", "tokenreviews"}, {{"spec", {{"token", token}}}});
  if (!review.ok()) return absl::UnavailableError("cannot check the token: " + Message(review.status()));
  if (!Flag(*review, "/status/authenticated"))
    return absl::UnauthenticatedError("the cluster does not accept this token");
  Caller caller = As(context, kube::ToIdentity(At(*review, "/status/user")));
  caller.own_token = WithToken(context.client, token);
  if (presented.lends_token) caller.client = *caller.own_token;
  return caller;
}

absl::StatusOr<Caller> Identify(const operations::Context& context, Logins& logins,
                                const Presented& presented) {
  if (presented.certificate_pem.empty()) return FromToken(context, logins, presented);
  BELAY_ASSIGN_OR_RETURN(const kube::Identity identity, FromCertificate(presented.certificate_pem));
  return As(context, identity);
}

absl::StatusOr<Caller> Impersonate(const operations::Context& context, const Caller& caller,
                                   const Presented& presented) {
  kube::Identity identity{.user = presented.impersonate_user, .groups = presented.impersonate_groups};
  operations::Right right{"impersonate", "", "users", "", identity.user};
  const std::vector<std::string> parts = absl::StrSplit(identity.user, ':');
  if (parts.size() == 4 && identity.user.starts_with("system:serviceaccount:")) {
    right = {"impersonate", "", "serviceaccounts", parts[2], parts[3]};
    if (identity.groups.empty())
      identity.groups = {"system:serviceaccounts", "system:serviceaccounts:" + parts[2]};
  }
  BELAY_RETURN_IF_ERROR(operations::Require(context, caller, right));
  for (const std::string& group : presented.impersonate_groups) {
    BELAY_RETURN_IF_ERROR(operations::Require(context, caller, {"impersonate", "", "groups", "", group}));
  }
  if (identity.user != "system:anonymous") identity.groups.emplace_back("system:authenticated");
  Caller impersonated = As(context, identity);
  impersonated.name = caller.name + " as " + identity.user;
  return impersonated;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> RightsToChange(const kube::Client& client, const std::string& ns) {
  std::vector<std::string> rights;
  for (const operations::Right& right :
       {operations::ReadRight(ns), operations::Right{"update", "", "secrets", ns},
        operations::Right{"create", "belay.dev", "deletepermits", ns}}) {
    const absl::StatusOr<bool> allowed = operations::MayAct(client, right);
    // An agent that may not impersonate has none of them.
    if (!absl::IsPermissionDenied(allowed.status())) BELAY_RETURN_IF_ERROR(allowed.status());
    if (allowed.value_or(false)) rights.push_back(right.verb + " " + right.resource);
  }
  return rights;
}

absl::StatusOr<Caller> Authenticate(const operations::Context& context, Logins& logins,
                                    const grpc::ServerContext& call) {
  const Presented presented = PresentedWith(call);
  BELAY_ASSIGN_OR_RETURN(Caller caller, Identify(context, logins, presented));
  if (!presented.impersonate_user.empty()) return Impersonate(context, caller, presented);
  if (presented.impersonate_groups.empty()) return caller;
  return InvalidArgument("a group cannot be impersonated without a user");
}

}  // namespace belay::api
