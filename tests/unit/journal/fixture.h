// A journal in a scratch folder, and releases to put in it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <utility>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/journal/journal.h"

namespace belay::journal {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

#define ASSERT_OK(...) ASSERT_EQ(StatusOf(__VA_ARGS__), absl::OkStatus())

inline void ExpectError(const auto& result, absl::StatusCode code, const std::string& text) {
  EXPECT_EQ(StatusOf(result).code(), code) << StatusOf(result);
  EXPECT_THAT(Message(StatusOf(result)), testing::HasSubstr(text));
}

inline ReleaseKey Shop() { return {"retail", "shop"}; }
inline Time At(int seconds) { return Time(Seconds(1'700'000'000 + seconds)); }
inline Body MakeBody(const std::string& bytes) { return {.id = Sha256Hex(bytes), .bytes = bytes}; }

inline Event MakeEvent(const std::string& what, int seconds = 0, const ReleaseKey& key = Shop()) {
  return {.time = At(seconds), .release = key, .kind = "refusal", .who = "private-user", .what = what};
}

// Live, good revisions `first` to `last`. Each body is `text` and the revision's number.
inline Change History(int first, int last, const std::string& text = "body",
                      const std::string& install = "2024") {
  Release release{.key = Shop()};
  Change change;
  for (int number = first; number <= last; ++number) {
    change.bodies.push_back(MakeBody(text + std::to_string(number)));
    release.revisions.push_back({.record = {.release = Shop(), .revision = number, .install = install},
                                 .good = true,
                                 .body_id = change.bodies.back().id});
  }
  change.release = release;
  return change;
}

// No field has its default.
inline Release FullRelease(const std::string& body_id) {
  const ObjectRef ref{"db.example", "Cluster", "retail", "private-name"};
  const ManifestObject object{ref, "v1", true, true};
  const Hook hook{object, {"pre-delete"}, -5, {"hook-failed"}, "Running"};
  const Record record{Shop(),
                      7,
                      "2024",
                      HelmStatus::kUninstalling,
                      "private \"é\"\n[",
                      "chart",
                      "1.2",
                      "3.4",
                      {{"note", "private-note"}},
                      true,
                      At(1),
                      {{object}, {hook}, {object, object}},
                      "digest",
                      "uid",
                      "99",
                      At(2),
                      1234};
  return {
      Shop(),
      {{record, Presence::kCorrupt, true, true, HelmStatus::kDeployed, "fault", body_id, true, true,
        "namespace-uid"}},
      Level::kProtected,
      {{{ref, Origin::kOwner, 3, Existence::kForeign, "data-uid", "private-volume", true, true, true, true}},
       {{ref, Origin::kHook, true, true}},
       {{ref, "seen-uid"}},
       {{ref, "made-uid"}},
       {ref},
       true},
      Removal{"2024",
              7,
              {Authority::Kind::kPermit, "p"},
              "private-user",
              At(3),
              true,
              true,
              {{ref, "traced-uid"}},
              true,
              {{ref, "covered-uid"}}},
      At(4),
      Binding{"fleet", "2024", Intent::kUnwanted, {{"bundle", "private-bundle"}}, true}};
}

inline std::string ReadFile(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

inline void WriteFile(const std::filesystem::path& path, const std::string& text) {
  std::ofstream(path, std::ios::binary) << text;
}

class JournalFixture : public testing::Test {
 protected:
  void SetUp() override { Reopen(); }
  void TearDown() override {
    journal_.reset();
    std::filesystem::remove_all(root_);
  }

  void Reopen() {
    journal_.reset();
    auto opened = Journal::Open({.dir = dir_});
    ASSERT_OK(opened);
    journal_ = *std::move(opened);
  }

  const std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("belay-journal-" + RandomHex(8));
  const std::filesystem::path dir_ = root_ / "state";
  const std::filesystem::path database_ = dir_ / "journal.db";
  std::unique_ptr<Journal> journal_;
};

}  // namespace belay::journal
