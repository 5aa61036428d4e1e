// A chart and its values in Helm's hands, rendered without changing the cluster.
#pragma once

#include <absl/status/statusor.h>

#include "agent/operations/apply/content.h"
#include "agent/operations/apply/helm_program.h"
#include "agent/operations/context.h"
#include "belay/v1/action.pb.h"

namespace belay::operations {

// What every call of Helm for one apply is given.
struct Inputs {
  std::vector<std::string> flags;
  std::vector<std::string> upgrade_flags;  // What becomes of the release's present values.
  std::string chart;
  bool has_values = false;  // Without any, Helm keeps the release's present values.
  std::vector<std::string> warnings;
  std::string chart_digest;   // Of its files, however they were packed.
  std::string values_digest;  // Of the files and flags, byte for byte.
  bool looks_up = false;      // The chart or the values may call `lookup`,
  bool tells_time = false;    // or `now`.
};

// InvalidArgument, naming the limit, for a chart or values that are too large.
absl::StatusOr<Inputs> PrepareInputs(const Context& context, HelmProgram& helm, const v1::ApplySpec& spec);

struct Rendering {
  Budget::Share memory;  // Enough to compare it with its base.
  Content content;
  bool assembled = false;  // belay, not Helm, put the record together, and its values are only the files'.
};

class Renderer {
 public:
  Renderer(const Context& context, const Caller& caller, const ReleaseKey& key, HelmProgram& helm,
           const v1::ApplySpec& spec, const Inputs& inputs)
      : context_(context), caller_(caller), key_(key), helm_(helm), spec_(spec), inputs_(inputs) {}

  // The record that Helm would store after `base`, which is null for an install. Helm refuses to try an
  // upgrade of a release that is `stuck`, so that is rendered as an install.
  absl::StatusOr<Rendering> Render(const Revision* base, bool stuck) const;

 private:
  absl::StatusOr<std::string> AddPresentValues(const Revision& base) const;
  absl::StatusOr<Rendering> RenderBeforeCrds(HelmCall call, const absl::Status& unknown_kind) const;
  absl::StatusOr<std::string> Assemble(std::string_view templates) const;

  const Context& context_;
  const Caller& caller_;
  const ReleaseKey& key_;
  HelmProgram& helm_;
  const v1::ApplySpec& spec_;
  const Inputs& inputs_;
};

}  // namespace belay::operations
