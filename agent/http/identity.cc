#include "agent/http/identity.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <system_error>
#include <utility>

#include "agent/base/files.h"
#include "agent/base/status.h"
#include "agent/http/certificate.h"

namespace belay::http {
namespace {

using nlohmann::json;

// How far a client's clock may run behind.
constexpr std::chrono::hours kClockSkew{1};
// The shortest life whose thirds are whole seconds.
constexpr Seconds kMinLifetime{3};
constexpr std::size_t kMaxIdentityBytes = std::size_t{1} << 20;
constexpr int kAuthorityLifetimes = 10;
// Leaves time to announce a successor at one renewal and sign with it at the next, even if both run late.
constexpr int kRolloverLifetimes = 3;

struct Issued {
  KeyPair pair;
  Time at{};
  Time expires{};

  bool Begun(Time now) const { return now >= at - kClockSkew; }
  bool CanSign(Time now) const { return Begun(now) && expires - now >= kMinLifetime; }
  Time renewal() const { return at + (expires - at) * 2 / 3; }
};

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

// All in one file, so that a certificate and its authority are replaced together.
struct ServerIdentity::State {
  std::vector<std::string> hosts;
  Issued serving;
  Issued signer;
  std::optional<Issued> successor;
  std::optional<Issued> predecessor;  // Its `expires` is that of the last certificate that it signed.

  static std::optional<State> Parse(const std::string& input) {
    try {
      const json saved = json::parse(input);
      State state{.hosts = saved.at("hosts"),
                  .serving = FromJson(saved.at("serving")),
                  .signer = FromJson(saved.at("signer"))};
      if (saved.contains("successor")) state.successor = FromJson(saved.at("successor"));
      if (saved.contains("predecessor")) state.predecessor = FromJson(saved.at("predecessor"));
      const bool sound = IsSound(state.serving.pair) && IsSound(state.signer.pair) &&
                         (!state.successor || IsSound(state.successor->pair));
      return sound ? std::optional(std::move(state)) : std::nullopt;
    } catch (const json::exception&) {
      return std::nullopt;
    }
  }

  std::string Serialize() const {
    json saved = {{"hosts", hosts}, {"serving", ToJson(serving)}, {"signer", ToJson(signer)}};
    if (successor) saved["successor"] = ToJson(*successor);
    if (predecessor) saved["predecessor"] = ToJson(*predecessor);
    return saved.dump(2);
  }

  absl::Status RollAuthorities(Seconds lifetime, Time now) {
    if (predecessor && now > predecessor->expires) predecessor.reset();
    if (successor && !successor->CanSign(now)) successor.reset();
    // A change of hosts renews early, when clients may not have the successor yet.
    if (successor && (now >= serving.renewal() || !signer.CanSign(now))) {
      predecessor = Issued{.pair = {.certificate = signer.pair.certificate}, .expires = serving.expires};
      signer = *std::move(successor);
      successor.reset();
    }
    if (!signer.CanSign(now)) {
      BELAY_ASSIGN_OR_RETURN(signer, NewAuthority(lifetime, now));
    }
    if (!successor && signer.expires - now < kRolloverLifetimes * lifetime) {
      BELAY_ASSIGN_OR_RETURN(successor, NewAuthority(lifetime, now));
    }
    return absl::OkStatus();
  }
};

ServerIdentity::ServerIdentity(std::filesystem::path file, std::vector<std::string> hosts, Seconds lifetime)
    : file_(std::move(file)),
      hosts_(std::move(hosts)),
      lifetime_(lifetime),
      state_(std::make_unique<State>()) {}

ServerIdentity::~ServerIdentity() = default;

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

  std::unique_ptr<ServerIdentity> identity(
      new ServerIdentity(dir / "identity.json", std::move(hosts), lifetime));
  if (const absl::StatusOr<std::string> text = ReadFile(identity->file_, kMaxIdentityBytes); !text.ok()) {
    if (!absl::IsNotFound(text.status())) return text.status();
  } else if (std::optional<State> saved = State::Parse(*text)) {
    *identity->state_ = *std::move(saved);
  } else {
    // The agent publishes its own bundle, so a new identity costs less than an agent that cannot start.
    spdlog::warn("{} is damaged; making a new certificate authority", identity->file_.string());
  }
  BELAY_RETURN_IF_ERROR(identity->Renew(now).status());
  return identity;
}

absl::StatusOr<bool> ServerIdentity::Renew(Time now) {
  const Issued& serving = state_->serving;
  if (state_->hosts == hosts_ && serving.Begun(now) && now < serving.renewal() &&
      serving.expires - serving.at <= lifetime_) {
    return false;
  }

  State next = *state_;
  BELAY_RETURN_IF_ERROR(next.RollAuthorities(lifetime_, now));
  next.hosts = hosts_;
  next.serving = {.at = now, .expires = std::min(now + lifetime_, next.signer.expires)};
  BELAY_ASSIGN_OR_RETURN(next.serving.pair,
                         MakeServingPair(next.signer.pair, hosts_, now - kClockSkew, next.serving.expires));
  BELAY_RETURN_IF_ERROR(WriteFileAtomically(file_, next.Serialize()));
  *state_ = std::move(next);
  return true;
}

KeyPair ServerIdentity::key_pair() const { return state_->serving.pair; }

std::string ServerIdentity::ca_bundle() const {
  std::string bundle = state_->signer.pair.certificate;
  for (const auto* other : {&state_->successor, &state_->predecessor}) {
    if (*other) bundle += (*other)->pair.certificate;
  }
  return bundle;
}

Time ServerIdentity::expires() const { return state_->serving.expires; }

Time ServerIdentity::next_renewal() const { return state_->serving.renewal(); }

}  // namespace belay::http
