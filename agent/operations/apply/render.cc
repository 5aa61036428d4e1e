#include "agent/operations/apply/render.h"

#include "agent/base/status.h"
#include "agent/helm/rendered.h"
#include "agent/helm/values.h"
#include "agent/model/containers.h"
#include "agent/operations/apply/stored_release.h"

namespace belay::operations {
namespace {

constexpr std::chrono::minutes kRenderTimeout{2};

absl::StatusOr<MemoryFile> Ask(const HelmProgram& helm, HelmCall call) {
  call.timeout = kRenderTimeout;
  auto output = helm.Run(call);
  if (absl::IsDeadlineExceeded(output.status())) {
    return absl::DeadlineExceededError(
        fmt::format("Helm did not render the chart within {} minutes", kRenderTimeout.count()));
  }
  BELAY_RETURN_IF_ERROR(Classified(output.status(), absl::StatusCode::kInvalidArgument));
  return output;
}

// `helm template` prints the crds/ folders first, and a "# Source:" line before each file.
std::size_t FirstTemplate(std::string_view output) {
  constexpr std::string_view kSource = "\n# Source: ";
  for (auto at = output.find(kSource); at != std::string_view::npos; at = output.find(kSource, at + 1)) {
    const std::string_view line = output.substr(at, output.find('\n', at + 1) - at);
    if (line.find("/templates/") != std::string_view::npos) return at;
  }
  return output.size();
}

// Aliases make a manifest larger than its text, so it is measured before its share of memory is known.
absl::StatusOr<helm::Rendered> Measure(const ReleaseKey& key, const MemoryFile& release) {
  constexpr std::size_t kTimesItsText = 16;
  BELAY_ASSIGN_OR_RETURN(const Budget::Share memory, TakeWorkingMemory(kTimesItsText * release.size()));
  BELAY_ASSIGN_OR_RETURN(std::string text, release.Read());
  return helm::ReadRendered(key, std::move(text));
}

absl::StatusOr<Rendering> Open(helm::Rendered rendered, HelmStatus status, std::size_t base_bytes) {
  constexpr std::size_t kBytesPerNode = 400;
  constexpr std::size_t kCopiesOfText = 6;
  const std::size_t expanded = kBytesPerNode * rendered.size.nodes + kCopiesOfText * rendered.size.bytes;
  Rendering rendering;
  BELAY_ASSIGN_OR_RETURN(rendering.memory,
                         TakeWorkingMemory(std::max(expanded, WorkingBytes(rendered.secret)) + base_bytes));
  BELAY_ASSIGN_OR_RETURN(rendering.content, ReadContent(std::move(rendered.secret)));
  rendering.content.record.status = status;
  return rendering;
}

// Adds the kinds that the CRDs in `text` define to `catalog`, one document at a time.
absl::Status AddKinds(std::string_view text, Catalog& catalog) {
  helm::YamlBudget all;
  all.max_nodes = 4 * helm::kMaxRenderedNodes;
  BELAY_RETURN_IF_ERROR(helm::MeasureManifest(text, all));
  for (const std::string_view document : helm::SplitManifest(text)) {
    helm::YamlBudget budget = helm::RenderedBudget();
    BELAY_RETURN_IF_ERROR(helm::MeasureManifest(document, budget));
    BELAY_ASSIGN_OR_RETURN(const std::vector<json> crds, helm::DocumentToJson(document));
    for (const json& crd : crds) {
      const GroupKind kind{Text(crd, "/spec/group"), Text(crd, "/spec/names/kind")};
      for (const json& version : At(crd, "/spec/versions"))
        catalog.resources[kind].versions.insert(Text(version, "/name"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

// The release that Helm would print, for the `templates` that it rendered.
absl::StatusOr<std::string> Renderer::Assemble(std::string_view templates) const {
  helm::YamlBudget budget = helm::RenderedBudget();
  BELAY_RETURN_IF_ERROR(helm::MeasureManifest(templates, budget));
  BELAY_ASSIGN_OR_RETURN(json release, StoredRelease(inputs_.chart, templates));
  release.update({{"name", key_.name}, {"namespace", key_.ns}, {"version", 1}, {"info", json::object()}});
  json& config = release["config"] = json::object();
  for (const std::string& file : spec_.values()) {
    const json values = helm::ParseSettings(file).value_or(json());
    if (values.is_object()) config.merge_patch(values);
  }
  for (const v1::FileValue& value : spec_.set_file()) config[value.key()] = value.contents();
  return DumpJson(release);
}

// Helm installs the crds/ folder before it checks the manifest, but not in a dry run. This renders with no
// check, and returns `unknown_kind` unless those CRDs define every kind that the cluster lacks.
absl::StatusOr<Rendering> Renderer::RenderBeforeCrds(HelmCall call, const absl::Status& unknown_kind) const {
  Catalog catalog = *context_.discovery.Get();
  for (const auto& [kind, resource] : catalog.resources) {
    for (const std::string& version : resource.versions) {
      call.flags.push_back(
          fmt::format("--api-versions={0},{0}/{1}", ApiVersion(kind.group, version), kind.kind));
    }
  }
  BELAY_ASSIGN_OR_RETURN(const kube::Version server, kube::ServerVersion(context_.client));
  call.verb = {"template"};
  call.flags.insert(call.flags.end(), {"--include-crds", "--kube-version=" + server.text});
  BELAY_ASSIGN_OR_RETURN(const MemoryFile output, Ask(helm_, call));

  helm::Rendered rendered;
  std::vector<ManifestObject> crds;
  {
    BELAY_ASSIGN_OR_RETURN(const Budget::Share memory, TakeWorkingMemory(SIZE_MAX));
    BELAY_ASSIGN_OR_RETURN(std::string text, output.Read());
    const std::string_view crd_text = std::string_view(text).substr(0, FirstTemplate(text));
    BELAY_RETURN_IF_ERROR(AddKinds(crd_text, catalog));
    BELAY_ASSIGN_OR_RETURN(crds, helm::IndexManifest(crd_text, key_.ns));
    BELAY_ASSIGN_OR_RETURN(text, Assemble(std::string_view(text).substr(crd_text.size())));
    BELAY_ASSIGN_OR_RETURN(rendered, helm::ReadRendered(key_, std::move(text)));
  }
  BELAY_ASSIGN_OR_RETURN(const bool server_side, helm_.HasServerSideApply());
  BELAY_ASSIGN_OR_RETURN(Rendering rendering, Open(std::move(rendered), HelmStatus::kPendingInstall, 0));
  rendering.assembled = true;
  rendering.content.server_side = server_side;
  Contents& contents = rendering.content.record.contents;
  contents.crds = std::move(crds);  // The subcharts' are installed too, although no record holds them.
  for (const ManifestObject& object : contents.objects) {
    const Resource* resource = catalog.Find(object.ref.group_kind());
    if (resource == nullptr || !resource->versions.contains(object.version)) return unknown_kind;
  }
  return rendering;
}

absl::StatusOr<std::string> Renderer::AddPresentValues(const Revision& base) const {
  BELAY_ASSIGN_OR_RETURN(const helm::Secret copy, context_.inventory.ReadCopy(key_, base.body_id));
  BELAY_ASSIGN_OR_RETURN(const Budget::Share memory, TakeWorkingMemory(WorkingBytes(copy)));
  BELAY_ASSIGN_OR_RETURN(const std::string values,
                         spec_.reuse_values() ? helm::ComputedValues(copy) : helm::SuppliedValues(copy));
  return helm_.Add("present-values", values == "null" ? "{}" : values);
}

absl::StatusOr<Rendering> Renderer::Render(const Revision* base, bool stuck) const {
  HelmCall call{.operands = {key_.name, inputs_.chart}, .client = &caller_.client};
  if (base != nullptr && stuck && !Contains(inputs_.upgrade_flags, "--reset-values")) {
    BELAY_ASSIGN_OR_RETURN(const std::string path, AddPresentValues(*base));
    call.flags.push_back("--values=" + path);
  }
  Append(call.flags, inputs_.flags);
  call.flags.push_back("--namespace=" + key_.ns);

  HelmCall dry_run = call;
  const bool upgrade = base != nullptr && !stuck;
  dry_run.verb = {upgrade ? "upgrade" : "install"};
  Append(dry_run.flags, {"--dry-run=server", "--output=json"});
  if (upgrade) Append(dry_run.flags, inputs_.upgrade_flags);
  const absl::StatusOr<MemoryFile> output = Ask(helm_, dry_run);
  if (base == nullptr && Mentions(output.status(), {"no matches for kind"}))
    return RenderBeforeCrds(call, output.status());
  BELAY_RETURN_IF_ERROR(output.status());
  BELAY_ASSIGN_OR_RETURN(helm::Rendered rendered, Measure(key_, *output));
  return Open(std::move(rendered),
              base == nullptr ? HelmStatus::kPendingInstall : HelmStatus::kPendingUpgrade,
              WorkingBytes(context_, base));
}

}  // namespace belay::operations
