#include <SQLiteCpp/Database.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "agent/journal/release_codec.h"
#include "tests/unit/journal/fixture.h"

namespace belay::journal {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;
using testing::HasSubstr;

class JournalTest : public JournalFixture {
 protected:
  void Sql(const char* sql) { SQLite::Database(database_.c_str(), SQLite::OPEN_READWRITE).exec(sql); }

  void Fill() {
    const Body body = MakeBody("private-body" + std::string(9000, 'x'));
    ASSERT_OK(journal_->Commit({FullRelease(body.id), {body}, {MakeEvent("private-event")}}));
    ASSERT_OK(journal_->PutOperation("op", Shop(), "private-operation"));
  }
};

TEST(Crypto, DigestsMatchTheStandardAndSealsOpenOnlyUnchanged) {
  EXPECT_EQ(Sha256Hex("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  const std::string key(kSealKeyBytes, 'k');
  const std::string sealed = Seal(key, "text", "row");
  EXPECT_EQ(Open(key, sealed, "row").value(), "text");
  EXPECT_EQ(Open(key, Seal(key, "", ""), "").value(), "");
  EXPECT_NE(Seal(key, "text", "row"), sealed);
  ExpectError(Open(key, sealed, "other row"), kDataLoss, "seal");
  ExpectError(Open(std::string(kSealKeyBytes, 'x'), sealed, "row"), kDataLoss, "seal");
  for (std::size_t i = 0; i < sealed.size(); ++i) {
    std::string flipped = sealed;
    flipped[i] ^= 1;
    ExpectError(Open(key, flipped, "row"), kDataLoss, "seal");
    ExpectError(Open(key, sealed.substr(0, i), "row"), kDataLoss, "seal");
  }
}

TEST(Codec, DefaultsAbsentFieldsSkipsUnknownOnesAndNamesBadOnes) {
  const auto decode = [](const char* text) { return DecodeRelease(nlohmann::json::parse(text)); };
  EXPECT_EQ(decode(R"({"level":"Managed","later":[1],"revisions":[{"presence":"pruned"}]})").value(),
            (Release{.revisions = {{.presence = Presence::kPruned}}, .level = Level::kManaged}));
  ExpectError(decode(R"({"level":"Lax"})"), kInvalidArgument, "release.level");
  ExpectError(decode(R"({"revisions":[{"record":{"revision":4294967297}}]})"), kInvalidArgument,
              "release.revisions.record.revision");
  ExpectError(decode(R"({"removal":{"covers_data":"yes"}})"), kInvalidArgument, "removal.covers_data");
}

TEST_F(JournalTest, EveryFieldSurvivesReopening) {
  const Body body = MakeBody(std::string("\0\xff binary", 9));
  const Release release = FullRelease(body.id);
  const Event event{At(1), Shop(), 7, "new-kind", "who", "what", "why", 3, At(2)};
  const std::string id = journal_->id();
  ASSERT_OK(journal_->Commit({release, {body}, {event}}));
  Reopen();
  EXPECT_EQ(journal_->id(), id);
  EXPECT_EQ(journal_->LoadRelease(Shop()).value(), release);
  EXPECT_EQ(journal_->ReadBody(Shop(), body.id).value(), body.bytes);
  EXPECT_EQ(journal_->ReadEvents(Shop()).value(), std::vector{event});
  const VerifyReport report = journal_->Verify().value();
  EXPECT_EQ(std::tuple(report.releases, report.revisions, report.events, report.problems.size()),
            std::tuple(1, 1, 1, 0U));
}

TEST_F(JournalTest, ListsByKeyAndNamespaceAndTreatsNamesAsText) {
  const std::vector<Release> sorted = {
      {.key = {"a", "x'; DROP TABLE releases; --"}}, {.key = {"a", "y"}}, {.key = {"b", "a"}}};
  for (const int index : {2, 1, 0}) ASSERT_OK(journal_->Commit({sorted[index]}));
  EXPECT_EQ(journal_->LoadReleases().value(), sorted);
}

TEST_F(JournalTest, KeepsOnlyNamedBodiesAndForgetsARelease) {
  const Change first = History(1, 2);
  ASSERT_OK(journal_->Commit(first));
  ASSERT_OK(journal_->Commit({History(2, 2).release, {MakeBody("stray")}, {MakeEvent("x")}}));
  ExpectError(journal_->ReadBody(Shop(), first.bodies[0].id), kNotFound, "retail/shop");
  ExpectError(journal_->ReadBody(Shop(), Sha256Hex("stray")), kNotFound, "retail/shop");
  EXPECT_EQ(journal_->ReadBody(Shop(), first.bodies[1].id).value(), "body2");

  ASSERT_OK(journal_->Forget(Shop()));
  ASSERT_OK(journal_->Forget(Shop()));
  ExpectError(journal_->LoadRelease(Shop()), kNotFound, "retail/shop");
  ExpectError(journal_->ReadBody(Shop(), first.bodies[1].id), kNotFound, "retail/shop");
  EXPECT_TRUE(journal_->ReadEvents(Shop()).value().empty());
}

TEST_F(JournalTest, AFailedCommitChangesNothing) {
  ExpectError(journal_->Commit({History(1, 1).release, {{"wrong", "bytes"}}}), kInvalidArgument, "id");
  // This one fails after its release has been written.
  ASSERT_OK(journal_->Commit({.events = {MakeEvent("first")}}));
  Sql("UPDATE events SET sealed = x'00'");
  ExpectError(journal_->Commit({History(1, 1).release, {}, {MakeEvent("second")}}), kDataLoss, "damaged");
  EXPECT_TRUE(journal_->LoadReleases().value().empty());
}

TEST_F(JournalTest, CountsRepeatsAndBoundsEventsPerRelease) {
  const ReleaseKey other{"retail", "other"};
  ASSERT_OK(journal_->Commit({.events = {MakeEvent("a\xff", 1), MakeEvent("b", 2, other),
                                         MakeEvent("a\xff", 3), MakeEvent("c", 4), MakeEvent("a\xff", 5)}}));
  std::vector<Event> events = journal_->ReadEvents(Shop()).value();
  ASSERT_EQ(events.size(), 3);
  EXPECT_EQ(std::tuple(events[0].count, events[0].time, events[0].last_time), std::tuple(2, At(1), At(3)));

  Change flood;
  for (int i = 0; i < kMaxEventsPerRelease; ++i) flood.events.push_back(MakeEvent(std::to_string(i)));
  ASSERT_OK(journal_->Commit(flood));
  EXPECT_EQ(journal_->ReadEvents(Shop()).value(), flood.events);
  EXPECT_EQ(journal_->ReadEvents(other).value().size(), 1);
}

TEST_F(JournalTest, OperationsKeepTheOrderOfTheirFirstPut) {
  for (const char* id : {"z", "gone", "a"}) ASSERT_OK(journal_->PutOperation(id, Shop(), "first"));
  ASSERT_OK(journal_->PutOperation("z", Shop(), "second"));
  ASSERT_OK(journal_->DeleteOperation("gone"));
  Reopen();
  EXPECT_EQ(journal_->LoadOperations().value(),
            (std::vector<Operation>{{"z", Shop(), "second"}, {"a", Shop(), "first"}}));
}

TEST_F(JournalTest, FilesArePrivateAndShowNoContent) {
  Fill();
  EXPECT_EQ(journal_->SizeBytes(), fs::file_size(database_) + fs::file_size(dir_ / "journal.db-wal"));
  for (const bool open : {true, false}) {
    if (!open) journal_.reset();
    for (const auto& file : fs::directory_iterator(dir_)) {
      EXPECT_EQ(file.status().permissions(), fs::perms::owner_read | fs::perms::owner_write) << file;
      EXPECT_EQ(ReadFile(file).find("private"), std::string::npos) << file;
    }
  }
  EXPECT_EQ(fs::status(dir_).permissions(), fs::perms::owner_all);
}

TEST_F(JournalTest, NeedsItsOwnKey) {
  const fs::path file = dir_ / "journal.key";
  const std::string key = ReadFile(file).substr(0, 2 * kSealKeyBytes);
  fs::remove(file);
  ExpectError(Journal::Open({.dir = dir_}), kDataLoss, "is missing");
  EXPECT_FALSE(fs::exists(file));
  WriteFile(file, RandomHex(kSealKeyBytes));
  ExpectError(Journal::Open({.dir = dir_}), kDataLoss, "key does not open");
  WriteFile(file, "password");
  ExpectError(Journal::Open({.dir = dir_}), kDataLoss, "64 hexadecimal digits");

  WriteFile(root_ / "mine", "\xEF\xBB\xBF" + key + "\r\n");
  ASSERT_OK(Journal::Open({.dir = dir_, .key_file = root_ / "mine"}));
  ASSERT_OK(Journal::Open({.dir = root_ / "new", .key_file = root_ / "mine"}));
  EXPECT_THAT(ReadFile(root_ / "mine"), HasSubstr(key));
}

TEST_F(JournalTest, OpensOnlyAsAsked) {
  ExpectError(Journal::Open({.dir = root_ / "none", .create = false}), kNotFound, "no journal");
  EXPECT_FALSE(fs::exists(root_ / "none"));
  {
    const auto agent = Journal::Open({.dir = dir_, .exclusive = true});
    ASSERT_OK(agent);
    ExpectError(Journal::Open({.dir = dir_, .exclusive = true}), kFailedPrecondition, "another agent");
    ASSERT_OK(Journal::Open({.dir = dir_, .create = false}));
  }
  ASSERT_OK(Journal::Open({.dir = dir_, .exclusive = true}));
  Sql("PRAGMA user_version = 999");
  ExpectError(Journal::Open({.dir = dir_}), kFailedPrecondition, "schema version 999");
}

TEST_F(JournalTest, OpenersThatStartTogetherShareOneJournal) {
  const Options options{.dir = root_ / "shared"};
  {
    std::vector<std::jthread> writers;
    for (const char* name : {"a", "b", "c", "d"}) {
      writers.emplace_back([&options, name] {
        const auto journal = Journal::Open(options);
        ASSERT_OK(journal);
        for (int i = 0; i < 5; ++i)
          ASSERT_OK((*journal)->Commit({.events = {MakeEvent(name + std::to_string(i))}}));
      });
    }
  }
  EXPECT_EQ(Journal::Open(options).value()->ReadEvents(Shop()).value().size(), 20);
}

TEST_F(JournalTest, AValueMovedToAnotherRowDoesNotOpen) {
  Fill();
  Sql("UPDATE releases SET name = 'other'; UPDATE events SET sequence = 2; UPDATE operations SET id = "
      "'other';"
      "UPDATE bodies SET id = 'other'");
  ExpectError(journal_->LoadReleases(), kDataLoss, "release of retail/other");
  ExpectError(journal_->ReadEvents(Shop()), kDataLoss, "event 2");
  ExpectError(journal_->ReadBody(Shop(), "other"), kDataLoss, "body other");
  ExpectError(journal_->LoadOperations(), kDataLoss, "operation other");
  EXPECT_EQ(journal_->Verify().value().problems.size(), 3);
}

TEST_F(JournalTest, ALostBodyFailsVerifyAndExport) {
  Fill();
  Sql("DELETE FROM bodies");
  EXPECT_THAT(journal_->Verify().value().problems, testing::ElementsAre(HasSubstr("lacks body")));
  ExpectError(journal_->Export([](std::string_view) { return absl::OkStatus(); }), kDataLoss, "lacks body");
}

TEST_F(JournalTest, ATruncatedDatabaseIsRefusedAndLeftAsItIs) {
  Fill();
  journal_.reset();
  const std::string whole = ReadFile(database_);
  for (const std::size_t size :
       std::vector<std::size_t>{0, 1, 50, 4096, whole.size() / 2, whole.size() - 4096}) {
    WriteFile(database_, whole.substr(0, size));
    ExpectError(Journal::Open({.dir = dir_}), kDataLoss, "damaged");
    EXPECT_EQ(fs::file_size(database_), size);
  }
  fs::remove(database_);
  WriteFile(dir_ / "journal.db-wal", "log");
  ExpectError(Journal::Open({.dir = dir_}), kDataLoss, "journal.db-wal remains");
}

TEST_F(JournalTest, AFlippedBitIsLoudOrHarmless) {
  Fill();
  const auto contents = [](Journal& journal) {
    return std::tuple(journal.LoadReleases().value(), journal.ReadEvents(Shop()).value(),
                      journal.LoadOperations().value());
  };
  const auto original = contents(*journal_);
  journal_.reset();
  const std::string whole = ReadFile(database_);
  int loud = 0;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    // Headers start a page and cells end it; a sample covers the rest.
    const std::size_t in_page = i % 4096;
    if (in_page >= 10 && in_page < 4080 && i >= 100 && i % 101 != 0) continue;
    std::string flipped = whole;
    flipped[i] = static_cast<char>(flipped[i] ^ (1 << (i % 8)));
    WriteFile(database_, flipped);
    const auto journal = Journal::Open({.dir = dir_});
    if (journal.ok() && (*journal)->Verify().value().problems.empty()) {
      ASSERT_TRUE(contents(**journal) == original) << "byte " << i;
    } else {
      ++loud;
      EXPECT_THAT(journal.status().code(), testing::AnyOf(kOk, kDataLoss, kFailedPrecondition))
          << i << journal.status();
    }
  }
  EXPECT_GT(loud, 100);
}

// Commits ever later revisions, and writes the number of each that succeeded to `acknowledgements`.
[[noreturn]] void WriteUntilKilled(const fs::path& dir, int next, int acknowledgements) {
  const auto journal = Journal::Open({.dir = dir, .exclusive = true});
  for (; journal.ok(); ++next) {
    Change change = History(next, next, std::string(200'000, 'x'));
    change.events = {MakeEvent("committed")};
    if (!(*journal)->Commit(change).ok() || write(acknowledgements, &next, sizeof next) < 0) break;
  }
  _exit(1);
}

TEST_F(JournalTest, KillLosesNoAcknowledgedCommit) {
  int stored = 0;
  for (const int commits : {1, 2, 7, 19, 30}) {
    journal_.reset();
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const pid_t writer = fork();
    ASSERT_GE(writer, 0);
    if (writer == 0) WriteUntilKilled(dir_, stored + 1, ends[1]);
    close(ends[1]);
    int acknowledged = 0;
    while (read(ends[0], &acknowledged, sizeof acknowledged) > 0) {
      if (acknowledged == stored + commits) kill(writer, SIGKILL);
    }
    close(ends[0]);
    int ending = 0;
    ASSERT_EQ(waitpid(writer, &ending, 0), writer);
    ASSERT_TRUE(WIFSIGNALED(ending));

    Reopen();
    stored = journal_->LoadRelease(Shop()).value().revisions.at(0).record.revision;
    EXPECT_GE(stored, acknowledged);
    EXPECT_EQ(journal_->ReadEvents(Shop()).value().at(0).count, stored);
    EXPECT_THAT(journal_->Verify().value().problems, testing::IsEmpty());
  }
}

class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    static_cast<void>(std::signal(SIGXFSZ, handler_));
  }

 private:
  sighandler_t handler_;
  rlimit before_{};
};

TEST_F(JournalTest, AFullDiskFailsTheWriteAndNothingElse) {
  ASSERT_OK(journal_->Commit(History(1, 1)));
  // The first fails at the commit, and the second as it overflows the page cache.
  for (const std::size_t size : {150'000, 2'000'000}) {
    const FileSizeLimit limit(200'000);
    ExpectError(journal_->Commit(History(2, 3, std::string(size, 'x'))), kResourceExhausted, "disk is full");
    EXPECT_EQ(journal_->LoadRelease(Shop()).value(), History(1, 1).release);
    EXPECT_THAT(journal_->Verify().value().problems, testing::IsEmpty());
  }
  const Change large = History(2, 3, std::string(2'000'000, 'x'));
  ASSERT_OK(journal_->Commit(large));
  Reopen();
  EXPECT_EQ(journal_->LoadRelease(Shop()).value(), large.release);
}

TEST_F(JournalTest, ACreationThatRanOutOfRoomCanBeRetried) {
  for (const rlim_t room : {10, 5000}) {
    const auto opened = [&] {
      const FileSizeLimit limit(room);
      return Journal::Open({.dir = root_ / "new"});
    }();
    EXPECT_EQ(opened.status().code(), kResourceExhausted) << opened.status();
  }
  ASSERT_OK(Journal::Open({.dir = root_ / "new"}));
}

}  // namespace
}  // namespace belay::journal
