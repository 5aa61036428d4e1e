// Decides what a teardown deletes, in which order, and what it keeps.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "agent/model/release.h"
#include "agent/model/teardown.h"

namespace belay::teardown {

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

}  // namespace belay::teardown
