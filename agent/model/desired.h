// What a deployment engine says of a release.
#pragma once

#include <cstddef>

#include "agent/model/common.h"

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

  bool operator==(const Desired&) const = default;
};

}  // namespace belay
