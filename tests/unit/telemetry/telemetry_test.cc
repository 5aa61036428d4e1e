#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "agent/base/status.h"
#include "agent/base/time.h"
#include "agent/telemetry/logging.h"
#include "agent/telemetry/metrics.h"

namespace belay::telemetry {
namespace {

using namespace std::chrono_literals;
using core::State;
using ::testing::EndsWith;
using ::testing::HasSubstr;

// What reaches stderr when `message` is logged as a warning.
std::string Logged(std::string_view level, std::string_view format, const std::string& message) {
  EXPECT_TRUE(ConfigureLogging(level, format).ok());
  testing::internal::CaptureStderr();
  spdlog::warn("{}", message);
  return testing::internal::GetCapturedStderr();
}

TEST(Logging, TextStaysOnOneLine) {
  EXPECT_THAT(Logged("info", "text", "é {}\r\n\x1b[2J\u2028"),
              EndsWith("Z warn  é {}\\x0d\\n\\x1b[2J\\u2028\n"));
}

TEST(Logging, JsonSurvivesQuotesNewlinesAndBrokenUtf8) {
  const std::string line = Logged("debug", "json", "a\"\n\\\xff");
  EXPECT_EQ(std::ranges::count(line, '\n'), 1);
  const auto record = nlohmann::json::parse(line);
  EXPECT_EQ(record.at("message").get<std::string>(), "a\"\n\\\uFFFD");
  EXPECT_EQ(record.at("level").get<std::string>(), "warn");
  EXPECT_TRUE(ParseTime(record.at("time").get<std::string>()));
}

TEST(Logging, FieldsStayTextAndBelongToOneRecord) {
  EXPECT_TRUE(ConfigureLogging("info", "json").ok());
  testing::internal::CaptureStderr();
  Log(LogLevel::kWarn, "{}", {{"who", "a\",\"level\":\"x\n"}});
  spdlog::info("next");
  const std::vector<std::string> lines =
      absl::StrSplit(testing::internal::GetCapturedStderr(), '\n', absl::SkipEmpty());
  ASSERT_EQ(lines.size(), 2);
  const auto record = nlohmann::json::parse(lines[0]);
  EXPECT_EQ(record.at("who").get<std::string>(), "a\",\"level\":\"x\n");
  EXPECT_EQ(record.at("level").get<std::string>(), "warn");
  EXPECT_FALSE(nlohmann::json::parse(lines[1]).contains("who"));
}

TEST(Logging, DropsWhatIsBelowTheLevel) { EXPECT_EQ(Logged("error", "text", "quiet"), ""); }

TEST(Logging, NamesTheChoices) {
  EXPECT_THAT(Message(ConfigureLogging("loud", "text")), HasSubstr("debug, info, warn or error"));
  EXPECT_THAT(Message(ConfigureLogging("info", "xml")), HasSubstr("text or json"));
}

std::map<std::string, double> Scrape(const Metrics& metrics, const Samples& given = {}) {
  std::map<std::string, double> samples;
  const std::vector<std::string> lines = absl::StrSplit(metrics.Render(given), '\n', absl::SkipEmpty());
  for (const std::string& line : lines) {
    const std::size_t space = line.rfind(' ');
    if (!line.starts_with('#')) samples[line.substr(0, space)] = std::stod(line.substr(space));
  }
  return samples;
}

TEST(Metrics, EverySeriesExistsAtZeroFromTheStart) {
  std::map<std::string, int> series;
  for (const auto& [name, value] : Scrape(Metrics())) {
    EXPECT_EQ(value, name.starts_with("belay_build_info") ? 1 : 0) << name;
    ++series[name.substr(0, name.find('{'))];
  }
  const std::map<std::string, int> expected = {{"belay_certificate_expiry_timestamp_seconds", 1},
                                               {"belay_audit_mode", 1},
                                               {"belay_build_info", 1},
                                               {"belay_claims", 11},
                                               {"belay_journal_lag_seconds", 1},
                                               {"belay_release_stuck_seconds", 10},
                                               {"belay_teardown_blockers", 1},
                                               {"belay_guard_in_force", 2},
                                               {"belay_guard_verdict_seconds_bucket", 14},
                                               {"belay_guard_verdict_seconds_count", 1},
                                               {"belay_guard_verdict_seconds_sum", 1},
                                               {"belay_guard_verdicts_total", 5},
                                               {"belay_journal_awaits_restore", 1},
                                               {"belay_journal_backup_age_seconds", 1},
                                               {"belay_journal_backup_interval_seconds", 1},
                                               {"belay_journal_backup_last_success_timestamp_seconds", 1},
                                               {"belay_journal_errors_total", 1},
                                               {"belay_journal_healthy", 1},
                                               {"belay_journal_size_bytes", 1},
                                               {"belay_operations_total", 32},
                                               {"belay_policy_entries_left_out", 1},
                                               {"belay_policy_write_failed", 1},
                                               {"belay_ready", 1},
                                               {"belay_releases", 39},
                                               {"belay_repairs_total", 3},
                                               {"belay_self_protected", 1},
                                               {"belay_trash_bytes", 2},
                                               {"belay_trash_enabled", 1},
                                               {"belay_trash_held_volumes", 1},
                                               {"belay_trash_hold_in_force", 1},
                                               {"belay_trash_last_unpermitted_timestamp_seconds", 1},
                                               {"belay_trash_next_unpermitted_expiry_timestamp_seconds", 1},
                                               {"belay_trash_stuck_volumes", 1},
                                               {"belay_trash_volumes", 2},
                                               {"belay_webhook_abandoned_total", 1}};
  EXPECT_EQ(series, expected);
}

TEST(Metrics, EachCallMovesItsOwnSeries) {
  Metrics metrics;
  metrics.CountVerdict(VerdictResult::kAudited, 4s);
  metrics.CountRepair(RepairResult::kFailed);
  metrics.CountOperation(OperationKind::kLetGo, OperationResult::kRefused);
  metrics.CountJournalError();
  metrics.CountAbandonedReview();
  metrics.SetGuardInForce(GuardLayer::kWebhook, true);
  metrics.SetJournalSize(5'000'000'001);
  metrics.SetCertificateExpiry(Time(1'900'000'001s));
  auto moved = Scrape(metrics, {.version = "1",
                                .commit = "c",
                                .ready = true,
                                .journal_healthy = true,
                                .releases = {{{Level::kProtected, State::kStuckUninstalling}, 2}},
                                .unreadable = {{"Fleet", true}},
                                .intents = {{{"Fleet", Intent::kPaused}, 3}}});
  std::erase_if(moved, [](const auto& sample) { return sample.second == 0; });
  const std::map<std::string, double> expected = {
      {R"(belay_build_info{commit="c",version="1"})", 1},
      {"belay_certificate_expiry_timestamp_seconds", 1'900'000'001},
      {R"(belay_engine_releases{engine="Fleet",intent="paused"})", 3},
      {R"(belay_engine_unreadable{engine="Fleet"})", 1},
      {R"(belay_guard_in_force{layer="webhook"})", 1},
      {R"(belay_guard_verdict_seconds_bucket{le="+Inf"})", 1},
      {"belay_guard_verdict_seconds_count", 1},
      {"belay_guard_verdict_seconds_sum", 4},
      {R"(belay_guard_verdicts_total{verdict="audited"})", 1},
      {"belay_journal_errors_total", 1},
      {"belay_journal_healthy", 1},
      {"belay_journal_size_bytes", 5'000'000'001},
      {R"(belay_operations_total{kind="let_go",result="refused"})", 1},
      {"belay_ready", 1},
      {R"(belay_releases{level="Protected",state="stuck-uninstalling"})", 2},
      {R"(belay_repairs_total{result="failed"})", 1},
      {"belay_webhook_abandoned_total", 1}};
  EXPECT_EQ(moved, expected);
}

}  // namespace
}  // namespace belay::telemetry
