#include "tests/simulation/agent/reviews.h"

#include "agent/kube/object.h"
#include "tests/simulation/agent/encoding.h"
#include "tests/simulation/agent/environment.h"

namespace belay::simulation {
namespace {

// What a tracking engine's marks are read from.
const nlohmann::json& MarkedObject(const Cluster& cluster, Part part) {
  static std::map<std::tuple<Part, bool, bool>, nlohmann::json> objects;
  const bool kept = cluster.objects.at(part).kept != 0;
  nlohmann::json& object = objects[{part, cluster.tracked, kept}];
  if (object.is_null()) {
    std::string text;
    Append(DocumentOf({.tracked = cluster.tracked, .bound_claim = kClaim}, part, {.kept = kept ? 1 : 0}),
           false, text);
    object = nlohmann::json::parse(text);
  }
  return object;
}

std::optional<core::Review> RecordReview(const Admission& request, runtime::Inventory& inventory) {
  const auto before = [&] {
    core::StoredRecord stored{MetadataOf(*request.before), request.before->revision};
    if (!core::HasRecord(*inventory.Known(kKey), stored.object))
      AddQuickly(*request.before, stored.reading.emplace());
    return stored;
  };
  if (!request.after) return core::Review{core::review::DeleteRecord{before(), request.cascading}};
  const Secret& after = *request.after;
  if (!request.before) {
    const bool first = after.revision == 1 && inventory.Known(kKey)->ledger.data.empty();
    if (first || !IsPending(after.status)) return std::nullopt;
    return core::Review{core::review::CreateRecord{Decode(after)}};
  }
  if (after.status == HelmStatus::kSuperseded && inventory.Get(kKey).refused_users.empty())
    return std::nullopt;
  return core::Review{core::review::UpdateRecord{before(), Decode(after)}};
}

std::optional<admission::Deletion> DeletionOf(const Cluster& cluster, const Admission& request) {
  if (request.before && request.after && request.after->status == HelmStatus::kUninstalling &&
      request.before->status != HelmStatus::kUninstalling)
    return admission::Deletion{MetadataOf(*request.before), kKey, request.client.name};
  if (request.part == kPartCount || request.verb != core::Verb::kDelete || request.object.terminating)
    return std::nullopt;
  return admission::Deletion{cluster.Read(request.part), std::nullopt, request.client.name};
}

}  // namespace

void ReviewAsJson(const Cluster& cluster, const Admission& request, Milliseconds timeout,
                  admission::Webhook& webhook, OnVerdict on_verdict) {
  constexpr std::array kOperations = {"CREATE", "UPDATE", "DELETE"};
  const bool is_record = request.part == kPartCount;
  const GroupKind kind = is_record ? GroupKind{"", "Secret"} : RefOf(request.part).group_kind();
  std::string before = request.before ? TextOf(*request.before) : "";
  std::string after = request.after ? TextOf(*request.after) : "";
  if (!is_record) {
    Append(DocumentOf(cluster, request.part, request.object), true,
           request.verb == core::Verb::kCreate ? after : before);
  }
  nlohmann::json options = nlohmann::json::object();
  if (request.cascading) options["propagationPolicy"] = "Background";
  if (request.by_uid || (request.part == kCrd && request.verb == core::Verb::kDelete))
    options["preconditions"]["uid"] = std::to_string(is_record ? request.before->uid : request.object.uid);
  if (request.client.is_belay() && request.verb != core::Verb::kDelete) options["fieldManager"] = "belay";
  const std::string body = fmt::format(
      R"({{"request":{{"uid":"1","operation":"{}","kind":{{"group":"{}","kind":"{}"}},)"
      R"("userInfo":{{"username":"{}"}},"options":{},"oldObject":{},"object":{}}}}})",
      kOperations.at(static_cast<std::size_t>(request.verb)), kind.group, kind.kind, request.client.name,
      options.dump(), before.empty() ? "null" : before, after.empty() ? "null" : after);
  webhook.Handle({.path = "/admit", .body = body, .timeout = timeout},
                 [on_verdict = std::move(on_verdict)](const http::Response& response) {
                   const nlohmann::json answer = nlohmann::json::parse(response.body).at("response");
                   const std::string reason = Text(answer, "/status/reason");
                   on_verdict({!Flag(answer, "/allowed"), reason == "Locked", reason == "NotFound",
                               Text(answer, "/status/message")});
                 });
}

void ReviewAsValues(const Cluster& cluster, const Admission& request, Milliseconds timeout,
                    runtime::Inventory& inventory, const admission::BeforeDeletion& before_deletion,
                    OnVerdict on_verdict) {
  constexpr Milliseconds kTimeInTransit{500};
  if (auto deletion = before_deletion ? DeletionOf(cluster, request) : std::nullopt) {
    deletion->deadline = Clock::now() + timeout - kTimeInTransit;
    on_verdict = [before_deletion, deletion, answer = std::move(on_verdict)](const Verdict& verdict) {
      if (verdict.refused) return answer(verdict);
      before_deletion(*deletion, [answer](const absl::Status& copied) { answer({.refused = !copied.ok()}); });
    };
  }
  const bool is_record = request.part == kPartCount;
  // The API server adds the UID to anyone's deletion of a CRD.
  const bool by_belay = request.client.is_belay() && request.part != kCrd;
  std::optional<core::Review> review =
      is_record ? RecordReview(request, inventory)
                : core::Review{core::review::ChangeObject{{.verb = request.verb,
                                                           .object = cluster.Read(request.part),
                                                           .by_uid = request.by_uid || request.part == kCrd,
                                                           .by_belay = by_belay,
                                                           .cascading = request.cascading}}};
  if (!review) return on_verdict({});
  review->user = request.client.name;
  review->by_belay = by_belay;
  review->time_left = timeout - kTimeInTransit;
  auto on_answer = [on_verdict = std::move(on_verdict)](const core::effect::Answer& answer) {
    const std::optional<Denial>& denial = answer.denial;
    on_verdict(denial ? Verdict{true, denial->reason == Denial::Reason::kHeldOff, denial->leaves_object(),
                                ToString(*denial)}
                      : Verdict{});
  };
  if (is_record) return inventory.Admit(kKey, *std::move(review), std::move(on_answer));
  inventory.AdmitObject(*std::move(review), MarkedObject(cluster, request.part), std::move(on_answer));
}

}  // namespace belay::simulation
