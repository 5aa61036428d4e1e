// A chart and its values in Helm's private folder, rendered without changing the cluster.
#include <absl/strings/str_split.h>

#include "agent/base/status.h"
#include "agent/helm/manifest.h"
#include "agent/helm/record.h"
#include "agent/operations/apply/helm_program.h"
#include "agent/operations/apply/preflight.h"
#include "agent/operations/apply/stored_release.h"

namespace belay::operations {
namespace {

constexpr std::size_t kMaxValuesBytes = std::size_t{8} << 20;
constexpr std::size_t kMaxSetBytes = std::size_t{100} << 10;
constexpr std::size_t kMaxValuesSources = 1000;
constexpr std::chrono::minutes kRenderTimeout{2};

absl::Status CheckValues(const v1::ApplySpec& spec) {
  if (std::cmp_greater(spec.values_size() + spec.set_size() + spec.set_string_size(), kMaxValuesSources))
    return InvalidArgument("there are more than {} values files and --set flags", kMaxValuesSources);
  std::size_t file_bytes = 0;
  for (const std::string& file : spec.values()) file_bytes += file.size();
  if (file_bytes > kMaxValuesBytes)
    return InvalidArgument("the values files are larger than {} MiB", kMaxValuesBytes >> 20);
  const std::string sets = fmt::format("{}{}", fmt::join(spec.set(), ""), fmt::join(spec.set_string(), ""));
  if (sets.size() > kMaxSetBytes)
    return InvalidArgument("the --set flags are longer than {} KiB; use a values file", kMaxSetBytes >> 10);
  if (sets.find('\0') != std::string::npos) return InvalidArgument("a --set flag holds a NUL byte");
  return absl::OkStatus();
}

void ConcealStrings(HelmProgram& helm, const json& value) {
  if (value.is_string()) helm.ConcealQuoted(value);
  if (!value.is_structured()) return;
  for (const json& child : value) ConcealStrings(helm, child);
}

void AddSets(HelmProgram& helm, const std::string& flag,
             const google::protobuf::RepeatedPtrField<std::string>& sets, Inputs& inputs) {
  for (const std::string& set : sets) {
    inputs.flags.push_back(flag + "=" + set);
    for (const absl::string_view pair : absl::StrSplit(set, ',')) {
      const std::size_t equals = pair.find('=');
      if (equals != absl::string_view::npos) helm.ConcealQuoted(std::string(pair.substr(equals + 1)));
    }
  }
}

absl::StatusOr<std::string> Ask(const HelmProgram& helm, HelmCall call) {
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

// `output` is a release as Helm prints it.
absl::StatusOr<Content> AsStored(const ReleaseKey& key, std::string output, int revision, HelmStatus status) {
  const helm::Secret plain{.ns = key.ns,
                           .name = helm::RecordName(key.name, revision),
                           .type = helm::kSecretType,
                           .payload = std::move(output)};
  // This also compresses it, as Helm would.
  auto stored = helm::WithStatus(plain, status, "");
  BELAY_RETURN_IF_ERROR(WithContext(stored.status(), "cannot read what Helm rendered"));
  return ReadContent(*std::move(stored));
}

// Helm installs the crds/ folder before it checks the manifest, but not in a dry run. This renders with no
// check, and returns `unknown_kind` unless those CRDs define every kind that the cluster lacks.
absl::StatusOr<Content> RenderBeforeCrds(const Context& context, const ReleaseKey& key,
                                         const HelmProgram& helm, const Inputs& inputs, HelmCall call,
                                         const absl::Status& unknown_kind) {
  Catalog catalog = *context.discovery.Get();
  for (const auto& [kind, resource] : catalog.resources) {
    for (const std::string& version : resource.versions) {
      call.flags.push_back(
          fmt::format("--api-versions={0},{0}/{1}", ApiVersion(kind.group, version), kind.kind));
    }
  }
  BELAY_ASSIGN_OR_RETURN(const kube::Version server, kube::ServerVersion(context.client));
  call.verb = {"template"};
  call.flags.insert(call.flags.end(), {"--include-crds", "--kube-version=" + server.text});
  BELAY_ASSIGN_OR_RETURN(const std::string output, Ask(helm, call));
  const std::string crd_text = output.substr(0, FirstTemplate(output));
  BELAY_ASSIGN_OR_RETURN(json release,
                         StoredRelease(helm.folder() / inputs.chart, output.substr(crd_text.size())));
  release.update({{"name", key.name},
                  {"namespace", key.ns},
                  {"version", 1},
                  {"info", json::object()},
                  {"config", inputs.values}});
  BELAY_ASSIGN_OR_RETURN(Content content, AsStored(key, DumpJson(release), 1, HelmStatus::kPendingInstall));
  // The subcharts' are installed too, although no record holds them.
  BELAY_ASSIGN_OR_RETURN(content.record.contents.crds, helm::IndexManifest(crd_text, key.ns));

  BELAY_ASSIGN_OR_RETURN(const std::vector<json> crds, helm::DocumentToJson(crd_text));
  for (const json& crd : crds) {
    const GroupKind kind{Text(crd, "/spec/group"), Text(crd, "/spec/names/kind")};
    for (const json& version : At(crd, "/spec/versions")) {
      catalog.resources[kind].versions.insert(Text(version, "/name"));
    }
  }
  for (const ManifestObject& object : content.record.contents.objects) {
    const Resource* resource = catalog.Find(object.ref.group_kind());
    if (resource == nullptr || !resource->versions.contains(object.version)) return unknown_kind;
  }
  BELAY_ASSIGN_OR_RETURN(content.server_side, helm.HasServerSideApply());
  return content;
}

}  // namespace

absl::StatusOr<Inputs> PrepareInputs(const Context& context, HelmProgram& helm, const v1::ApplySpec& spec) {
  BELAY_RETURN_IF_ERROR(CheckValues(spec));
  Inputs inputs;
  for (const std::string& file : spec.values()) {
    const std::string name = fmt::format("values-file-{}", inputs.flags.size() + 1);
    BELAY_RETURN_IF_ERROR(helm.Write(name, file));
    inputs.flags.push_back("--values=" + name);
    // Whether the file is valid is for Helm to say.
    const json values = helm::ParseSettings(file).value_or(json());
    ConcealStrings(helm, values);
    if (values.is_object()) inputs.values.merge_patch(values);
  }
  AddSets(helm, "--set", spec.set(), inputs);
  AddSets(helm, "--set-string", spec.set_string(), inputs);
  inputs.has_values = !inputs.flags.empty();

  BELAY_ASSIGN_OR_RETURN(inputs.chart, FetchChart(helm, spec.chart()));
  if (!context.in_agent()) return inputs;
  BELAY_ASSIGN_OR_RETURN(const bool outside, SchemaRefersOutside(helm.folder() / inputs.chart));
  if (outside) {
    inputs.flags.emplace_back("--skip-schema-validation");
    inputs.warnings.emplace_back(
        "The values are not checked against the chart's values.schema.json: it refers to other files, which "
        "the agent does not read.");
  }
  return inputs;
}

absl::StatusOr<Content> Render(const Context& context, const Caller& caller, const ReleaseKey& key,
                               const HelmProgram& helm, const Inputs& inputs, const Revision* base,
                               bool stuck, v1::Plan& plan) {
  HelmCall call{.flags = inputs.flags, .operands = {key.name, inputs.chart}, .client = &caller.client};
  call.flags.push_back("--namespace=" + key.ns);
  if (base != nullptr && stuck && !inputs.has_values) {
    BELAY_ASSIGN_OR_RETURN(const Content present, ReadContent(context, *base));
    BELAY_RETURN_IF_ERROR(helm.Write("present-values", present.values));
    call.flags.emplace_back("--values=present-values");
  }

  HelmCall dry_run = call;
  const bool upgrade = base != nullptr && !stuck;
  dry_run.verb = {upgrade ? "upgrade" : "install"};
  dry_run.flags.insert(dry_run.flags.end(), {"--dry-run=server", "--output=json"});
  if (upgrade && inputs.has_values) dry_run.flags.emplace_back("--reset-values");
  absl::StatusOr<std::string> output = Ask(helm, dry_run);
  if (base == nullptr && Mentions(output.status(), {"no matches for kind"})) {
    plan.add_warnings(
        "The chart uses kinds that its crds/ folder defines, so it was rendered without the cluster's "
        "checks.");
    return RenderBeforeCrds(context, key, helm, inputs, call, output.status());
  }
  BELAY_RETURN_IF_ERROR(output.status());

  const int revision =
      upgrade ? static_cast<int>(Number(json::parse(*output, nullptr, false), "/version")) : 1;
  return AsStored(key, *std::move(output), revision,
                  base == nullptr ? HelmStatus::kPendingInstall : HelmStatus::kPendingUpgrade);
}

}  // namespace belay::operations
