// What a deployment engine says of a release.
#pragma once

#include <cstddef>

#include "agent/model/record.h"

namespace belay {

enum class Intent : std::uint8_t {
  kUnknown,
  kWanted,
  kUnwanted,
  kPaused,
  kLeft,       // The engine is done with it, and means its objects to stay.
  kReinstall,  // The engine wants it uninstalled, in order to install it anew.
};

inline constexpr std::array kIntents = {Intent::kUnknown, Intent::kWanted, Intent::kUnwanted,
                                        Intent::kPaused,  Intent::kLeft,   Intent::kReinstall};

inline std::string_view ToString(Intent intent) {
  constexpr std::array<std::string_view, kIntents.size()> kNames = {"unknown", "wanted", "unwanted",
                                                                    "paused",  "left",   "reinstall"};
  return kNames.at(static_cast<std::size_t>(intent));
}

// What an engine shows of its own writes to a release. The times are by the engine's clock, or zero.
struct EngineWriter {
  std::string wrote;     // The newest record's resourceVersion, if only the engine can have written that.
  Time leading_since{};  // When its present process became the only one that may deploy.
  Time failed{};         // When it last reported that an attempt to deploy the release had ended in failure.

  bool operator==(const EngineWriter&) const = default;
};

// The default says nothing, which is never consent.
struct Desired {
  std::string engine;  // Empty when no engine knows the release.
  Intent intent = Intent::kUnknown;
  bool working = false;         // It has taken up a change, and reported neither success nor failure.
  bool gave_up = false;         // Its change failed, and it does not try again by itself.
  bool drops_records = false;   // With kLeft: it deletes Helm's records on purpose.
  std::string source;           // The engine's object that a person would edit, such as "ClusterProfile cni".
  std::string why;              // How the intent follows from it, where that is not plain.
  std::string version;          // The chart version that it wants, if it names exactly one.
  std::string cost_of_holding;  // A sentence on what the engine cannot do while its uninstall is refused.
  // What the adapter must know once the engine's objects no longer show it. It returns in Release::binding.
  std::map<std::string, std::string> memo;
  EngineWriter writer;

  // The rest says how a hold shows, and how it can end.
  bool failing = false;     // It reports that its last attempt failed.
  std::string account;      // Its Kubernetes user, where that is known. It is never consent.
  Seconds longest_pause{};  // Between two attempts. Zero if that is short, or it makes no more.
  // It still wants the release, but goes on only once it has seen it gone.
  bool uninstalls_first = false;
  // It uninstalls a release that has failed, and upgrades one with this status in place.
  HelmStatus upgrades_from = HelmStatus::kUnknown;
  std::optional<ReleaseKey> successor;  // What it installs in the release's place, as marks would name that.
  std::string way_on;                   // A command that has it go on with nothing removed.

  bool operator==(const Desired&) const = default;
};

}  // namespace belay
