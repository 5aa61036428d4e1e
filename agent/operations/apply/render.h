// A chart and its values in Helm's private folder, rendered without changing the cluster.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <string>
#include <vector>

#include "agent/operations/apply/helm_program.h"
#include "agent/operations/apply/preflight.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

inline constexpr std::size_t kMaxValuesBytes = std::size_t{8} << 20;
inline constexpr std::size_t kMaxSetBytes = std::size_t{100} << 10;
inline constexpr std::size_t kMaxValuesSources = 1000;

// What every call of Helm for one apply is given.
struct Inputs {
  std::vector<std::string> flags;
  std::string chart;
  bool has_values = false;  // Without any, Helm keeps the release's present values.
  std::vector<std::string> warnings;
};

absl::StatusOr<Inputs> PrepareInputs(const Context& context, HelmProgram& helm, const v1::ApplySpec& spec);

// The record that Helm would store after `base`, which is null for an install. Helm refuses to try an
// upgrade of a release that is `stuck`, so that is rendered as an install.
absl::StatusOr<Content> Render(const Context& context, const Caller& caller, const ReleaseKey& key,
                               const HelmProgram& helm, const Inputs& inputs, const Revision* base,
                               bool stuck, v1::Plan& plan);

}  // namespace belay::operations
