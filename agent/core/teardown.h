// Decides what a teardown deletes, in which order, and what it keeps.
#pragma once

#include "agent/model/release.h"
#include "agent/model/teardown.h"

namespace belay::teardown {

inline constexpr const char* kReclaimed = "its claim goes, and its reclaim policy erases it";
inline constexpr const char* kUnreadVolume =
    "it cannot be read, and is erased with its claim unless its reclaim policy is Retain";
inline constexpr const char* kHeldForTrash = "it is marked for the trash, and could not finish deleting";
inline constexpr const char* kNotYetReclaimed = "its claim has gone, and its provisioner has yet to erase it";

// Adds what an earlier revision listed and no part names yet. Call it for the newest such revision first.
void AddFormerParts(Composition& composition, const Contents& contents);
// Adds what the ledger has and no part names yet.
void AddLedgerParts(Composition& composition, const Ledger& ledger);
// Of that, only the claims that no manifest lists.
void AddUnlistedClaims(Composition& composition, const Ledger& ledger);
// Marks as shared what `other`, which is installed, has without listing it.
void AddSharedData(Composition& composition, const Release& other);

Plan PlanTeardown(const Survey& survey, const Options& options);

// What the next survey could not find again once the plan's first objects have gone. An entry with no UID is
// a dependant or a Service; see PartOf.
std::vector<Sighting> ObjectsToTrace(const Survey& survey, const Plan& plan);
Part PartOf(const Sighting& traced);

// It names no dependant, since those come and go while a person reads the plan.
std::string DescribeWave(const Wave& wave);

// Whether its deletion can lose data.
bool IsData(const Item& item, const Release& release);

// Why a stage comes where it does.
std::string_view ReasonFor(Stage stage);

// One that the control plane does not clear by itself.
bool HasCustomFinalizer(const LiveObject& object);

bool IsBuiltInGroup(const std::string& group);
bool IsWorkload(const ObjectRef& ref);
// A webhook configuration or an APIService: the API server calls it.
bool IsExtension(const ObjectRef& ref);
bool IsOlm(const ObjectRef& ref, std::string_view kind);

// Decides when a teardown stops waiting for a hook or an object.

// What has been seen of a hook's Job or Pod.
struct HookSight {
  bool succeeded = false;
  bool failed = false;   // Of its own doing, not by its deadline.
  bool ended = false;    // Its deadline has passed, or someone has deleted it.
  bool ran = false;      // At any time.
  std::string obstacle;  // What keeps its Pod from starting.
  std::chrono::milliseconds obstructed_for{};
  bool nodeless = false;
};

enum class HookOutcome : std::uint8_t { kWaiting, kSucceeded, kVeto, kUnrunnable };

// A hook that has ever run is never unrunnable, so no flag can skip it.
HookOutcome JudgeHook(const HookSight& sight);

// Whether whoever has to let an object go is able to.
enum class Controller : std::uint8_t { kRunning, kUnknown, kDown };

enum class Patience : std::uint8_t { kWait, kStop, kAbandon };

struct Stall {
  Controller controller = Controller::kUnknown;
  std::chrono::milliseconds idle{};  // Since anything last went.
  std::chrono::milliseconds left{};  // Of the teardown's time.
  bool may_abandon = false;
  bool abandoned_before = false;
};

// An object whose controller runs is never abandoned: its clean-up may be under way.
Patience JudgeStall(const Stall& stall);

}  // namespace belay::teardown
