#include "agent/helm/record.h"

#include <absl/strings/ascii.h>

#include <nlohmann/json.hpp>

#include "agent/helm/payload.h"
#include "tests/fuzz/targets/targets.h"

namespace belay::fuzz {
namespace {

using nlohmann::json;

// A second reader's view of a record, without the fields that WithStatus may set.
json Unedited(const helm::Secret& secret) {
  json record = json::parse(helm::OpenPayload(secret).value().text, nullptr, false);
  if (record.is_discarded()) return nullptr;  // It cannot read a number such as 1e999.
  for (const auto& member : record.items()) {
    if (absl::AsciiStrToLower(member.key()) != "info" || !member.value().is_object()) continue;
    std::erase_if(member.value().get_ref<json::object_t&>(), [](const auto& field) {
      const std::string key = absl::AsciiStrToLower(field.first);
      return key == "status" || key == "description" || key == "deleted";
    });
  }
  return record;
}

void CheckEdits(const helm::Secret& secret, Record expected) {
  expected.status = HelmStatus::kFailed;
  expected.description = "a \"reason\"";
  const auto decodes_as_expected = [&](const helm::Secret& edited) {
    const Record record = helm::DecodeRecord(edited).value();
    expected.stored_bytes = record.stored_bytes;
    expected.written = record.written;
    return record == expected;
  };
  const helm::Secret failed = helm::WithStatus(secret, expected.status, expected.description).value();
  BELAY_REQUIRE(decodes_as_expected(failed));
  BELAY_REQUIRE(Unedited(failed) == Unedited(secret));

  expected.revision = 12;
  expected.deployed_at = Time(Seconds(1'800'000'000));
  expected.uid = expected.resource_version = "";
  expected.created = {};
  BELAY_REQUIRE(decodes_as_expected(
      helm::AsNewRevision(secret, 12, expected.status, expected.description, expected.deployed_at).value()));
}

bool CheckRecord(const helm::Secret& secret) {
  const absl::StatusOr<Record> record = helm::DecodeRecord(secret);
  const absl::StatusOr<helm::Documents> documents = helm::ReadDocuments(secret);
  if (!record.ok()) {
    BELAY_REQUIRE(absl::IsInvalidArgument(record.status()));
    return false;
  }
  BELAY_REQUIRE(documents.value().hooks.size() == record->contents.hooks.size());
  // The journal sorts installs as text, and stores times as text.
  BELAY_REQUIRE(record->install.empty() || record->install.find('-') == 4);
  BELAY_REQUIRE(ParseTime(FormatTime(record->deployed_at)) == record->deployed_at);
  CheckEdits(secret, *record);
  return true;
}

bool CheckSecret(helm::Secret secret) {
  const bool accepted = CheckRecord(secret);
  secret.uid = secret.resource_version = secret.manager = "";
  secret.created = {};
  BELAY_REQUIRE(helm::Unpack(helm::Pack(secret)).value() == secret);
  return accepted;
}

}  // namespace

bool FuzzRecord(std::string_view input) {
  if (const auto unpacked = helm::Unpack(input); unpacked.ok()) return CheckSecret(*unpacked);
  if (const auto parsed = helm::ParseSecret(input); parsed.ok()) {
    const helm::Secret again = helm::ParseSecret(helm::ToJson(*parsed).dump()).value();
    BELAY_REQUIRE(again.payload == parsed->payload && again.labels == parsed->labels);
    return CheckSecret(*parsed);
  }
  return CheckRecord({.ns = "shop",
                      .name = helm::RecordName("db", 1),
                      .type = helm::kSecretType,
                      .payload = std::string(input)});
}

}  // namespace belay::fuzz
