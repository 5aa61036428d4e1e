#include "agent/runtime/event_reporter.h"

#include <gtest/gtest.h>

#include "agent/telemetry/logging.h"

namespace belay::runtime {
namespace {

TEST(EventReporter, AFailingJournalNeitherHidesARefusalNorRepeatsIt) {
  ASSERT_TRUE(telemetry::ConfigureLogging("info", "text").ok());
  EventReporter reporter(kube::Client({}), /*in_agent=*/false);
  const auto lines = [&](const std::vector<Event>& events, bool saved) {
    testing::internal::CaptureStderr();
    reporter.Report(events, saved);
    return std::ranges::count(testing::internal::GetCapturedStderr(), '\n');
  };
  const Event refusal{.release = {"shop", "db"}, .kind = event_kind::kRefusal};
  const Event removal{.release = {"shop", "db"}, .kind = event_kind::kRemoval};

  EXPECT_EQ(lines({refusal, removal}, false), 1);
  EXPECT_EQ(lines({refusal}, false), 0);
  EXPECT_EQ(lines({refusal, refusal}, false), 1);
  EXPECT_EQ(lines({refusal, refusal, removal}, true), 1);
  EXPECT_EQ(lines({refusal}, true), 1);
}

}  // namespace
}  // namespace belay::runtime
