// Weighs the evidence on one object. For the teardown planner only.
#pragma once

#include "agent/model/teardown.h"

namespace belay::teardown {

// Where two pieces of evidence disagree, the later of these wins.
enum class Fate : std::uint8_t { kForeign, kUnconfirmed, kWithheld, kDeleted, kCollected };

struct Judgement {
  Fate fate = Fate::kForeign;
  std::string why;
};

// Empty when `found` merely has the name of an object that the part once was.
std::optional<Judgement> Judge(const Part& part, const Found& found, const Composition& composition,
                               const Options& options);

// Such as "release shop/db", when its marks name someone other than `release`.
std::string OtherOwner(const Found& found, const ReleaseKey& release);

bool IsConfirmed(const ObjectRef& ref, const Options& options);

// `operated` is as in Item.
Stage StageOf(const Found& found, Source source, bool operated);

}  // namespace belay::teardown
