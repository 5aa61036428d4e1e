// What people do without Helm.
#pragma once

#include "tests/simulation/agent/world.h"

namespace belay::simulation {

enum class Damage : std::uint8_t { kLoseAll, kLose, kCorrupt, kDeployAgain };

// `part` is kPartCount for the whole release.
void GrantPermit(World& world, Part part, Seconds life);
// The same, by someone who does not mean data to go. Returns when it expires.
Time CreatePermit(World& world, Part part, Seconds life);
// The newest one, from the same manifest. That is nobody's word, so the referee is not told.
void RecreatePermit(World& world);
void SetPolicy(World& world, Settings settings);
// Neither layer of the guard is asked about these.
void MarkKeep(World& world, Part part);
void SetAdopted(World& world, Part part, bool adopted);
void Scale(World& world, int replicas);
// As a restore of etcd or a stray script would, with no admission.
void DamageHistory(World& world, Damage damage, int revision);
void SetNodes(World& world, bool present);

// With no action yet.
v1::PlanRequest NewRequest();

// These block.
absl::Status BelayRecover(World& world, bool writer_gone);
absl::Status BelayLetGo(World& world);

// `belay delete`, waiting at its question.
struct Question {
  v1::PlanRequest request;
  std::string digest;
};
absl::StatusOr<Question> PlanDelete(World& world, const v1::DeleteSpec& spec);
absl::Status AnswerYes(World& world, const Question& question);

}  // namespace belay::simulation
