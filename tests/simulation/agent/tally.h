// Counts what the invariants are about, since they also hold where nothing happens.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace belay::simulation {

enum class Seen : std::uint8_t {
  kUninstallRefused,
  kUpgradeRefused,
  kDataDeleteRefused,
  kCascadeRefused,
  kPolicyRefused,
  kDataPermitted,
  kDataHarmless,
  kDataPastLimit,
  kWipePermitted,
  kRemovalByPermit,
  kRemovalByEngine,
  kHelmKilled,
  kAgentCrashed,
  kJournalLost,
  kJudgedBehindWatch,
  kMendedPending,
  kMendedUninstalling,
  kMendedHistory,
  kMendedCorrupt,
  kMendedSeveralDeployed,
  kMendedUnasked,
  kHookSuspended,
  kHookRetired,
  kWriterSpared,
  kUnseenWriterUnlocked,
  kUpgradedAtEnd,
  kTeardownDone,
  kTeardownUnattended,
  kTeardownTracked,
  kTeardownResumed,
  kTeardownBlockedByHook,
  kTeardownBlockedByObject,
  kTeardownAbandoned,
};

// In the order of Seen.
inline constexpr auto kSeenNames = std::to_array<std::string_view>({
    "webhook refused an uninstall",
    "webhook refused a revision that drops data",
    "webhook refused to delete data",
    "webhook refused Argo CD",
    "floor refused, with the agent down",
    "data deleted with consent",
    "data deleted as a harmless drop",
    "data lost within a stated limit",
    "erasing hook created with consent",
    "uninstall allowed by a permit",
    "uninstall allowed by its engine",
    "Helm or an engine killed",
    "agent crashed",
    "journal lost",
    "request judged while the watch was behind",
    "repair of pending",
    "repair of uninstalling",
    "repair of lost history",
    "repair of a corrupt record",
    "repair of several deployed",
    "repair made unasked",
    "delete hook suspended",
    "delete hook retired",
    "recovery spared a live writer",
    "recovery unlocked a writer that left no trace",
    "final upgrade succeeded",
    "teardown done",
    "teardown begun by policy",
    "teardown begun for Argo CD",
    "teardown resumed after a crash",
    "teardown blocked by a hook",
    "teardown blocked by an object",
    "teardown abandoned an object",
});
static_assert(kSeenNames.size() == static_cast<std::size_t>(Seen::kTeardownAbandoned) + 1);

using Tally = std::array<std::uint64_t, kSeenNames.size()>;

}  // namespace belay::simulation
