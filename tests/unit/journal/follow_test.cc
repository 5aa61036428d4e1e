#include "tests/unit/journal/fixture.h"

namespace belay::journal {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Following : public JournalFixture {
 protected:
  void Add(const std::string& what, int seconds = 0) {
    ASSERT_OK(journal_->Commit({.events = {MakeEvent(what, seconds)}}));
  }

  // As "what count", since the last call.
  std::vector<std::string> News() {
    const auto events = journal_->ReadEventsAfter(Shop(), seen_ ? &*seen_ : nullptr).value();
    if (!events.empty()) seen_ = events.back();
    std::vector<std::string> news;
    news.reserve(events.size());
    for (const auto& [sequence, event] : events)
      news.push_back(fmt::format("{} {}", event.what, event.count));
    return news;
  }

  std::optional<StoredEvent> seen_;
};

TEST_F(Following, EachEventComesOnceAndAgainWhenItRepeats) {
  Add("a");
  EXPECT_THAT(News(), ElementsAre("a 1"));
  EXPECT_THAT(News(), IsEmpty());
  for (const char* what : {"a", "a", "b", "a"}) Add(what);
  EXPECT_THAT(News(), ElementsAre("a 3", "b 1", "a 1"));
  EXPECT_THAT(News(), IsEmpty());
}

TEST_F(Following, AnImportOfOlderEventsRepeatsNothing) {
  Add("old", 1);
  std::stringstream exported;
  ASSERT_OK(journal_->Export([&](std::string_view line) {
    exported << line;
    return absl::OkStatus();
  }));
  ASSERT_OK(journal_->Forget(Shop()));
  Add("a", 5);
  EXPECT_THAT(News(), ElementsAre("a 1"));
  ASSERT_OK(journal_->Import(exported));
  Add("b", 6);
  EXPECT_THAT(News(), ElementsAre("b 1"));
}

TEST_F(Following, AReleaseThatWasForgottenStartsAnew) {
  Add("a");
  Add("b");
  EXPECT_THAT(News(), ElementsAre("a 1", "b 1"));
  ASSERT_OK(journal_->Forget(Shop()));
  Add("c", 1);
  EXPECT_THAT(News(), ElementsAre("c 1"));
}

TEST_F(Following, ChangesNameEachReleaseOnceWhoeverWrote) {
  EventChanges& changes = journal_->event_changes();
  ASSERT_OK(journal_->NoteOtherWriters());
  std::uint64_t version = changes.version();
  Add("a");
  Add("b");
  EXPECT_THAT(changes.Await(version, Clock::now()), ElementsAre(Shop()));
  ASSERT_OK(journal_->NoteOtherWriters());
  EXPECT_THAT(changes.Await(version, Clock::now()), IsEmpty());

  ASSERT_OK(Journal::Open({.dir = dir_}).value()->Commit({.events = {MakeEvent("c")}}));
  ASSERT_OK(journal_->NoteOtherWriters());
  EXPECT_THAT(changes.Await(version, Clock::now()), ElementsAre(Shop()));
}

TEST(StoredRefusal, SaysItsActionOnce) {
  Event event = MakeEvent("refused to delete x");
  event.why = "belay refused to delete x: it is data";
  EXPECT_EQ(WhyOf(event), "it is data");
  event.why = "it is data";
  EXPECT_EQ(WhyOf(event), "it is data");
}

}  // namespace
}  // namespace belay::journal
