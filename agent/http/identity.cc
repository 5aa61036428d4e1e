#include "agent/http/identity.h"

#include <spdlog/spdlog.h>

#include <system_error>

#include "agent/base/files.h"
#include "agent/base/json.h"
#include "agent/base/status.h"

namespace belay::http {
namespace {

// How far a client's clock may run behind.
constexpr std::chrono::hours kClockSkew{1};
// The shortest life whose thirds are whole seconds.
constexpr Seconds kMinLifetime{3};
constexpr std::size_t kMaxIdentityBytes = std::size_t{1} << 20;
constexpr int kAuthorityLifetimes = 10;
// Leaves time to announce a successor at one renewal and sign with it at the next, even if both run late.
constexpr int kRolloverLifetimes = 3;

bool HasBegun(const Issued& issued, Time now) { return now >= issued.at - kClockSkew; }
bool CanSign(const Issued& issued, Time now) {
  return HasBegun(issued, now) && issued.expires - now >= kMinLifetime;
}

json ToJson(const Issued& issued) {
  return {{"certificate", issued.pair.certificate},
          {"key", issued.pair.private_key},
          {"issued", issued.at.time_since_epoch().count()},
          {"expires", issued.expires.time_since_epoch().count()}};
}

Issued FromJson(const json& saved) {
  return {.pair = {.certificate = saved.at("certificate"), .private_key = saved.at("key")},
          .at = Time(Seconds(saved.at("issued").get<std::int64_t>())),
          .expires = Time(Seconds(saved.at("expires").get<std::int64_t>()))};
}

absl::StatusOr<Issued> NewAuthority(Seconds lifetime, Time now) {
  const Time expires = now + kAuthorityLifetimes * lifetime;
  BELAY_ASSIGN_OR_RETURN(KeyPair pair, MakeAuthority(now - kClockSkew, expires));
  return Issued{.pair = std::move(pair), .at = now, .expires = expires};
}

}  // namespace

bool ServerIdentity::Load(const std::string& text) try {
  const json saved = json::parse(text);
  has_hosts_ = saved.at("hosts").get<std::vector<std::string>>() == hosts_;
  serving_ = FromJson(saved.at("serving"));
  signer_ = FromJson(saved.at("signer"));
  if (saved.contains("successor")) successor_ = FromJson(saved.at("successor"));
  if (saved.contains("predecessor")) predecessor_ = FromJson(saved.at("predecessor"));
  return IsSound(serving_.pair) && IsSound(signer_.pair) && (!successor_ || IsSound(successor_->pair));
} catch (const json::exception&) {
  return false;
}

absl::Status ServerIdentity::RollAuthorities(Time now) {
  if (predecessor_ && now > predecessor_->expires) predecessor_.reset();
  if (successor_ && !CanSign(*successor_, now)) successor_.reset();
  // A change of hosts renews early, when clients may not have the successor yet.
  if (successor_ && (now >= serving_.renewal() || !CanSign(signer_, now))) {
    predecessor_ = Issued{.pair = {.certificate = signer_.pair.certificate}, .expires = serving_.expires};
    signer_ = *std::exchange(successor_, std::nullopt);
  }
  if (!CanSign(signer_, now)) {
    BELAY_ASSIGN_OR_RETURN(signer_, NewAuthority(lifetime_, now));
  }
  if (!successor_ && signer_.expires - now < kRolloverLifetimes * lifetime_) {
    BELAY_ASSIGN_OR_RETURN(successor_, NewAuthority(lifetime_, now));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ServerIdentity>> ServerIdentity::Open(const std::filesystem::path& dir,
                                                                     std::vector<std::string> hosts,
                                                                     Seconds lifetime, Time now) {
  if (hosts.empty()) return InvalidArgument("a certificate needs at least one host");
  if (lifetime < kMinLifetime) return InvalidArgument("a certificate must live at least 3 s");
  std::ranges::sort(hosts);
  hosts.erase(std::ranges::unique(hosts).begin(), hosts.end());
  std::error_code error;
  std::filesystem::create_directories(dir, error);
  if (error) return absl::InternalError(fmt::format("cannot create {}: {}", dir.string(), error.message()));

  ServerIdentity blank;
  blank.file_ = dir / "identity.json";
  blank.hosts_ = std::move(hosts);
  blank.lifetime_ = lifetime;
  auto identity = std::make_unique<ServerIdentity>(blank);
  const absl::StatusOr<std::string> text = ReadFile(blank.file_, kMaxIdentityBytes);
  BELAY_RETURN_IF_ERROR(IgnoreNotFound(text.status()));
  if (text.ok() && !identity->Load(*text)) {
    // The agent publishes its own bundle, so a new identity costs less than an agent that cannot start.
    spdlog::warn("{} is damaged; making a new certificate authority", blank.file_.string());
    *identity = blank;
  }
  BELAY_RETURN_IF_ERROR(identity->Renew(now).status());
  return identity;
}

absl::StatusOr<bool> ServerIdentity::Renew(Time now) {
  const bool current = HasBegun(serving_, now) && now < serving_.renewal();
  if (has_hosts_ && current && serving_.expires - serving_.at <= lifetime_) return false;
  ServerIdentity next = *this;
  BELAY_RETURN_IF_ERROR(next.RollAuthorities(now));
  next.has_hosts_ = true;
  next.serving_ = {.at = now, .expires = std::min(now + lifetime_, next.signer_.expires)};
  BELAY_ASSIGN_OR_RETURN(next.serving_.pair,
                         MakeServingPair(next.signer_.pair, hosts_, now - kClockSkew, next.expires()));
  json saved = {{"hosts", hosts_}, {"serving", ToJson(next.serving_)}, {"signer", ToJson(next.signer_)}};
  if (next.successor_) saved["successor"] = ToJson(*next.successor_);
  if (next.predecessor_) saved["predecessor"] = ToJson(*next.predecessor_);
  BELAY_RETURN_IF_ERROR(WriteFileAtomically(file_, saved.dump(2)));
  *this = std::move(next);
  return true;
}

std::string ServerIdentity::ca_bundle() const {
  return signer_.pair.certificate + successor_.value_or(Issued()).pair.certificate +
         predecessor_.value_or(Issued()).pair.certificate;
}

}  // namespace belay::http
