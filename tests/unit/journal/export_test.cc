#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include "agent/base/time.h"
#include "tests/unit/journal/fixture.h"

namespace belay::journal {
namespace {

using enum absl::StatusCode;
using enum Presence;
using Presences = std::vector<std::pair<int, Presence>>;

class ExportTest : public JournalFixture {
 protected:
  // The export of another journal that holds `change`.
  std::string ExportOf(const Change& change) {
    const auto source = Journal::Open({.dir = root_ / RandomHex(4)}).value();
    EXPECT_EQ(source->Commit(change), absl::OkStatus());
    std::string text;
    const Sink append = [&](std::string_view line) {
      text += line;
      return absl::OkStatus();
    };
    EXPECT_EQ(source->Export(append), absl::OkStatus());
    return text;
  }

  absl::StatusOr<ImportReport> Import(const std::string& text) {
    std::istringstream input(text);
    return journal_->Import(input);
  }

  Presences Stored() {
    const Release release = journal_->LoadRelease(Shop()).value();
    Presences presences;
    for (const Revision& revision : release.revisions)
      presences.emplace_back(revision.record.revision, revision.presence);
    return presences;
  }
};

TEST_F(ExportTest, CarriesHistoryAndAuthorisesNothing) {
  const Body body = MakeBody(std::string(20'000, '\xfe'));
  const ReleaseKey unstored{"a", "events-only"};
  const std::string text =
      ExportOf({FullRelease(body.id), {body}, {MakeEvent("x"), MakeEvent("y", 0, unstored)}});
  const Time before = Now();
  const ImportReport report = Import(text).value();
  EXPECT_EQ(std::tuple(report.releases, report.revisions, report.events), std::tuple(1, 1, 2));
  EXPECT_EQ(report.touched, (std::vector{unstored, Shop()}));

  const Release imported = journal_->LoadRelease(Shop()).value();
  EXPECT_GE(imported.changed, before);
  Release expected = FullRelease(body.id);
  expected.changed = imported.changed;
  expected.removal.reset();
  const ObjectRef ref = expected.ledger.data[0].ref;
  expected.ledger = {.data = {{.ref = ref, .origin = Origin::kOwner, .uid = "data-uid"}},
                     .former = {{ref, Origin::kHook, true}}};
  expected.binding.reset();
  expected.revisions[0].writer_gone = false;
  expected.revisions[0].presence = kMissing;
  expected.revisions[0].fault.clear();
  EXPECT_EQ(imported, expected);
  EXPECT_EQ(journal_->ReadBody(Shop(), body.id).value(), body.bytes);
  EXPECT_EQ(journal_->ReadEvents(Shop()).value(), std::vector{MakeEvent("x")});
  EXPECT_TRUE(Import(text).value().touched.empty());
}

TEST_F(ExportTest, ReplacesNothingAndLowersNoLevel) {
  const Body body = MakeBody("mine");
  const Release mine = FullRelease(body.id);
  ASSERT_OK(journal_->Commit({mine, {body}}));
  const Change theirs = History(7, 7, "theirs");
  EXPECT_TRUE(Import(ExportOf(theirs)).value().touched.empty());
  EXPECT_EQ(journal_->LoadRelease(Shop()).value(), mine);
  EXPECT_EQ(journal_->ReadBody(Shop(), body.id).value(), "mine");
  ExpectError(journal_->ReadBody(Shop(), theirs.bodies[0].id), kNotFound, "body");
}

TEST_F(ExportTest, RevisionsOlderThanALiveOneArePrunedAndNewerOnesMissing) {
  ASSERT_OK(journal_->Commit(History(3, 3)));
  EXPECT_EQ(Import(ExportOf(History(1, 4))).value().revisions, 3);
  EXPECT_EQ(Stored(), (Presences{{1, kPruned}, {2, kPruned}, {3, kLive}, {4, kMissing}}));
}

TEST_F(ExportTest, AnEarlierInstallComesFirstAndIsPruned) {
  ASSERT_OK(journal_->Commit(History(1, 1, "new", "2025")));
  ASSERT_OK(Import(ExportOf(History(1, 2))));
  EXPECT_EQ(Stored(), (Presences{{1, kPruned}, {2, kPruned}, {1, kLive}}));
}

TEST_F(ExportTest, PrunedStaysPruned) {
  const Body body = MakeBody("body");
  Release release = FullRelease(body.id);
  release.revisions[0].presence = kPruned;
  ASSERT_OK(Import(ExportOf({release, {body}})));
  EXPECT_EQ(Stored(), (Presences{{7, kPruned}}));
}

TEST_F(ExportTest, EventsJoinByTimeAndPushNoneOut) {
  ASSERT_OK(journal_->Commit({.events = {MakeEvent("both", 1), MakeEvent("mine", 3)}}));
  ASSERT_OK(Import(ExportOf({.events = {MakeEvent("both", 1), MakeEvent("a", 2), MakeEvent("b", 2)}})));
  EXPECT_EQ(journal_->ReadEvents(Shop()).value(),
            (std::vector{MakeEvent("both", 1), MakeEvent("a", 2), MakeEvent("b", 2), MakeEvent("mine", 3)}));

  Change flood;
  for (int i = 0; i < kMaxEventsPerRelease; ++i) flood.events.push_back(MakeEvent(std::to_string(i), 10 + i));
  EXPECT_EQ(Import(ExportOf(flood)).value().events, kMaxEventsPerRelease - 4);
  const std::vector<Event> events = journal_->ReadEvents(Shop()).value();
  EXPECT_EQ(events.front(), MakeEvent("both", 1));
  EXPECT_EQ(events.back(), flood.events.back());
}

TEST_F(ExportTest, ReadsAFileAsEditorsSaveIt) {
  const std::string text = ExportOf(History(1, 2));
  for (const std::string& saved : {"\xEF\xBB\xBF" + absl::StrReplaceAll(text, {{"\n", "\r\n"}}),
                                   text + "\n\n", text.substr(0, text.size() - 1)}) {
    ASSERT_OK(journal_->Forget(Shop()));
    ASSERT_OK(Import(saved));
    EXPECT_EQ(Stored(), (Presences{{1, kMissing}, {2, kMissing}}));
  }
}

TEST_F(ExportTest, ReadsLinesOfAnyLength) {
  const std::string text = ExportOf({});
  const std::size_t header_bytes = text.find('\n') + 1;
  for (std::size_t length = 4090; length < 4100; ++length) {
    const std::string header = fmt::format("{:{}}\n", text.substr(0, header_bytes - 1), length);
    const std::string trailer =
        absl::StrReplaceAll(text.substr(header_bytes, text.size() - header_bytes - 1),
                            {{Sha256Hex(text.substr(0, header_bytes)), Sha256Hex(header)}});
    ASSERT_OK(Import(fmt::format("{}{:{}}", header, trailer, length))) << length;
  }
}

TEST_F(ExportTest, EveryTruncationIsRefused) {
  const std::string text = ExportOf(History(1, 1));
  for (std::size_t size = 0; size + 1 < text.size(); ++size) {
    ASSERT_EQ(Import(text.substr(0, size)).status().code(), kInvalidArgument) << size;
  }
  EXPECT_TRUE(journal_->LoadReleases().value().empty());
}

TEST_F(ExportTest, ABadExportIsRefusedByCauseAndChangesNothing) {
  const std::string text = ExportOf(History(1, 1));
  const auto edited = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(text, {{from, to}});
  };
  const std::vector<std::pair<std::string, std::string>> causes = {
      {"apiVersion: v1\n", "line 1 of the export: it is not the header"},
      {"\xFF\xFE{", "UTF-16"},
      {edited("\"version\":2", "\"version\":3"), "only versions 1 and 2"},
      {edited("Observed", "Managed"), "trailer does not match"},
      {edited("Observed", "private"), "line 2 of the export: release.level"},
      {edited("Ym9keTE=", "Ym9keTI="), "does not match its id"},
      {edited("Ym9keTE=", "*"), "not base64"},
      {text + text, "after the trailer"},
      {std::string(100'000, '['), "nested more than 32"},
      {std::string(3'000'000, ','), "more than 2000000 values"},
      {std::string(kMaxExportLineBytes + 1, 'x'), "longer than 32 MiB"}};
  for (const auto& [input, cause] : causes) ExpectError(Import(input), kInvalidArgument, cause);
  EXPECT_TRUE(journal_->LoadReleases().value().empty());
}

TEST_F(ExportTest, TooManyRevisionsOrEventsAreRefused) {
  const std::string text = ExportOf({});
  const std::string header = text.substr(0, text.find('\n') + 1);
  std::string revisions = "{}";
  for (int i = 0; i < 10'000; ++i) revisions += ",{}";
  std::string events;
  for (int i = 0; i <= kMaxEventsPerRelease; ++i) events += "{\"event\":{}}\n";
  ExpectError(Import(header + R"({"release":{"revisions":[)" + revisions + "]}}"), kInvalidArgument,
              "more than 10000 revisions");
  ExpectError(Import(header + R"({"release":{"trash":{"points":[{"number":1000001}]}}})"), kInvalidArgument,
              "more than 1000000 restore points");
  ExpectError(Import(header + events), kInvalidArgument, "more than 1000 events");
}

TEST_F(ExportTest, ExportsASnapshotWhileCommitsGoOnAndStopsAtAnError) {
  ASSERT_OK(journal_->Commit(History(1, 2)));
  std::string text;
  ASSERT_OK(journal_->Export([&](std::string_view line) {
    text += line;
    return journal_->Forget(Shop());
  }));
  EXPECT_EQ(Import(text).value().revisions, 2);
  ExpectError(journal_->Export([](std::string_view) { return absl::CancelledError("gone"); }), kCancelled,
              "gone");
}

}  // namespace
}  // namespace belay::journal
