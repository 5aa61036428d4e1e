#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <sstream>

#include "agent/base/crypto.h"
#include "agent/base/files.h"
#include "agent/journal/journal.h"
#include "tests/fuzz/targets/targets.h"

namespace belay::fuzz {
namespace {

// Adds the ids and the trailer, which no mutation could get right.
std::string Seal(std::string_view input) {
  std::string text =
      absl::StrReplaceAll(std::string(input), {{"$a", Sha256Hex("a")}, {"$b", Sha256Hex("b")}});
  if (text.find("trailer") != std::string::npos) return text;
  std::string lines;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty()))
    lines += std::string(line) + "\n";
  const auto count = [&](const std::string& kind) {
    return std::vector<std::string>(absl::StrSplit(lines, "\n{\"" + kind + "\"")).size() - 1;
  };
  return fmt::format(R"({}{{"trailer":{{"releases":{},"bodies":{},"events":{},"sha256":"{}"}}}})", lines,
                     count("release"), count("body"), count("event"), Sha256Hex(lines));
}

// Opening a journal takes far longer than an import, so each serves every input.
class ScratchJournal {
 public:
  absl::StatusOr<journal::ImportReport> Import(const std::string& text) {
    std::istringstream input(text);
    return journal_->Import(input);
  }

  std::string Export() {
    std::string text;
    const auto append = [&](std::string_view line) {
      text += line;
      return absl::OkStatus();
    };
    BELAY_REQUIRE(journal_->Export(append).ok());
    return text;
  }

  // Empties the journal, and returns what it held but for the time of the import.
  std::pair<std::vector<Release>, std::vector<std::vector<Event>>> Drain(
      const std::vector<ReleaseKey>& keys) {
    std::vector<Release> releases = journal_->LoadReleases().value();
    for (Release& release : releases) release.changed = {};
    std::vector<std::vector<Event>> events;
    for (const ReleaseKey& key : keys) {
      events.push_back(journal_->ReadEvents(key).value());
      BELAY_REQUIRE(journal_->Forget(key).ok());
    }
    for (const Release& release : releases) BELAY_REQUIRE(journal_->Forget(release.key).ok());
    return {releases, events};
  }

 private:
  const TempDir folder_ = TempDir::Create().value();
  // A journal locks its folder, as a TempDir does.
  const std::unique_ptr<journal::Journal> journal_ =
      journal::Journal::Open({.dir = folder_.path() / "journal"}).value();
};

}  // namespace

bool FuzzImport(std::string_view input) {
  static ScratchJournal first;
  static ScratchJournal second;
  const std::string text = Seal(input);
  const auto report = first.Import(text);
  if (!report.ok()) {
    BELAY_REQUIRE(absl::IsInvalidArgument(report.status()));
    BELAY_REQUIRE(first.Drain({}).first.empty());
    return false;
  }
  BELAY_REQUIRE(first.Import(text).value().touched.empty());
  BELAY_REQUIRE(second.Import(first.Export()).ok());
  const auto held = first.Drain(report->touched);
  BELAY_REQUIRE(second.Drain(report->touched) == held);
  // An import authorises nothing, and vouches for no live record.
  for (const Release& release : held.first) {
    BELAY_REQUIRE(!release.removal && !release.binding && release.ledger.sightings.empty());
    for (const Revision& revision : release.revisions) BELAY_REQUIRE(revision.presence != Presence::kLive);
  }
  return true;
}

}  // namespace belay::fuzz
