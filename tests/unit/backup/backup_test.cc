#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "agent/backup/archive.h"
#include "agent/base/crypto.h"
#include "agent/base/status.h"

namespace belay::backup {
namespace {

using core::Backup;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::size_t kHeader = 75;
constexpr std::size_t kFrame = 65536;
constexpr std::size_t kSealedFrame = kFrame + kSealOverheadBytes;

ByteSink Into(std::string& text) {
  return [&text](std::string_view bytes) {
    text += bytes;
    return absl::OkStatus();
  };
}

std::string Sealed(const std::string& plaintext) {
  std::string sealed;
  Sealer sealer(std::string(kSealKeyBytes, 'k'), "name", Into(sealed));
  EXPECT_TRUE(sealer.Add(plaintext).ok() && sealer.Finish().ok());
  return sealed;
}

absl::StatusOr<std::string> Unsealed(std::string_view sealed, char key = 'k',
                                     const std::string& name = "name") {
  constexpr std::size_t kPiece = 1000;
  std::string plaintext;
  Unsealer unsealer(std::string(kSealKeyBytes, key), name, Into(plaintext));
  for (std::size_t at = 0; at < sealed.size(); at += kPiece)
    BELAY_RETURN_IF_ERROR(unsealer.Add(sealed.substr(at, kPiece)));
  BELAY_RETURN_IF_ERROR(unsealer.Finish());
  return plaintext;
}

TEST(Archive, OpensAtEveryLengthAroundAFrame) {
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, kFrame - 1, kFrame, kFrame + 1, 3 * kFrame})
    EXPECT_EQ(Unsealed(Sealed(std::string(size, 'x'))).value_or("refused"), std::string(size, 'x')) << size;
}

TEST(Archive, RefusesEveryCutAndEveryChangedByte) {
  const std::string sealed = Sealed("a short export");
  for (std::size_t at = 0; at < sealed.size(); ++at) {
    std::string changed = sealed;
    changed[at] ^= 1;
    EXPECT_TRUE(absl::IsDataLoss(Unsealed(changed).status())) << at;
    EXPECT_TRUE(absl::IsDataLoss(Unsealed(sealed.substr(0, at)).status())) << at;
  }
  EXPECT_FALSE(Unsealed(sealed + "x").ok());
}

TEST(Archive, RefusesFramesThatWereDroppedSwappedOrTakenFromAnother) {
  const std::string plaintext(2 * kFrame, 'x');
  const std::string sealed = Sealed(plaintext);
  const std::string header = sealed.substr(0, kHeader);
  const auto frame = [](const std::string& from, std::size_t index) {
    return from.substr(kHeader + index * kSealedFrame, kSealedFrame);
  };
  ASSERT_TRUE(Unsealed(header + frame(sealed, 0) + frame(sealed, 1) + frame(sealed, 2)).ok());
  EXPECT_FALSE(Unsealed(header + frame(sealed, 0) + frame(sealed, 1)).ok());
  EXPECT_FALSE(Unsealed(header + frame(sealed, 0) + frame(sealed, 2)).ok());
  EXPECT_FALSE(Unsealed(header + frame(sealed, 1) + frame(sealed, 0) + frame(sealed, 2)).ok());
  EXPECT_FALSE(Unsealed(header + frame(Sealed(plaintext), 0) + frame(sealed, 1) + frame(sealed, 2)).ok());
}

TEST(Archive, TellsAnotherKeyFromAnotherName) {
  EXPECT_THAT(Message(Unsealed(Sealed("x"), 'o').status()), HasSubstr("another key"));
  EXPECT_THAT(Message(Unsealed(Sealed("x"), 'k', "other").status()), HasSubstr("renamed"));
}

TEST(BackupName, IsReadBackAndNothingElseIs) {
  const Backup backup{"c-1", "abc", "prod", Time(Seconds(1'700'000'000)), true};
  EXPECT_EQ(NameOf(backup), "c-1/20231114T221320Z.abc.partial.prod.belay");
  EXPECT_EQ(ParseName(NameOf(backup)), backup);
  for (const char* name :
       {"", "c/notes.txt", "../20231114T221320Z.abc.whole.belay", "c/20231114T221320Z.abc.whole.belay.old",
        "c/d/20231114T221320Z.abc.whole.belay", "c/20231114T221320Z.a?c.whole.belay",
        "c/20231314T221320Z.abc.whole.belay", "c/infinite-future.abc.whole.belay"})
    EXPECT_EQ(ParseName(name), std::nullopt) << name;
}

Backup Made(const std::string& journal, int second, bool partial = false,
            const std::string& cluster = "here") {
  return {.cluster = cluster, .journal = journal, .time = Time(Seconds(second)), .partial = partial};
}

TEST(BackupRules, AJournalPrunesOnlyItsOwnOldest) {
  Backup clone = Made("new", 3);
  clone.label = "clone";
  const std::vector stored = {Made("lost", 1), Made("new", 2, false, "there"), clone, Made("new", 4),
                              Made("new", 5)};
  EXPECT_THAT(core::BackupsToPrune(stored, Made("new", 6), 3), IsEmpty());
  EXPECT_THAT(core::BackupsToPrune(stored, Made("new", 6), 2), ElementsAre(Made("new", 4)));
  // The clock has gone back, and the backup that was just stored has replaced one of the same name.
  EXPECT_THAT(core::BackupsToPrune(stored, Made("new", 4), 1), ElementsAre(Made("new", 5)));
}

TEST(BackupRules, ARestoreTakesTheNewestWholeBackupOfAnEarlierJournalOfThisCluster) {
  const Backup own = Made("new", 9);
  const std::vector stored = {Made("lost", 1),
                              Made("lost", 2),
                              Made("empty", 3, true),
                              Made("empty", 4, true),
                              Made("other", 5, false, "there"),
                              Made("new", 6, true)};
  EXPECT_EQ(core::BackupToRestore(stored, own), Made("lost", 2));
  EXPECT_THAT(core::BackupsPassedOver(stored, own, Made("lost", 2)), ElementsAre(Made("empty", 4, true)));
  EXPECT_TRUE(core::AwaitsRestore(stored, own));
  for (const Backup& each : stored) EXPECT_EQ(core::MakesWhole(stored, own, each), each.journal == "lost");

  EXPECT_EQ(core::BackupToRestore({Made("other", 5, false, "there"), Made("new", 6)}, own), std::nullopt);
  EXPECT_EQ(core::BackupToRestore({Made("empty", 3, true)}, own), Made("empty", 3, true));
  EXPECT_FALSE(core::AwaitsRestore({Made("lost", 1), Made("new", 6)}, own));
}

}  // namespace
}  // namespace belay::backup
