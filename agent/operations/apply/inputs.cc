// Checks an apply's chart and values against the limits, and hands them to Helm.
#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "agent/base/crypto.h"
#include "agent/base/status.h"
#include "agent/helm/rendered.h"
#include "agent/operations/apply/chart_files.h"
#include "agent/operations/apply/render.h"

namespace belay::operations {
namespace {

constexpr std::size_t kMaxValuesBytes = std::size_t{8} << 20;
constexpr std::size_t kMaxSetBytes = std::size_t{100} << 10;
constexpr std::size_t kMaxValuesSources = 1000;
// What the walk through a chart may hold at once.
constexpr std::size_t kChartWalkBytes = std::size_t{12} << 20;

// A key with more in it would have Helm read a file of this machine, or fetch an address.
bool IsOneKey(std::string_view key) {
  for (std::size_t i = 0; i < key.size(); ++i) {
    if (key[i] == '=' || key[i] == ',') return false;
    if (key[i] != '\\') continue;
    if (++i == key.size()) return false;
  }
  return !key.empty();
}

// Returns the size of the files.
absl::StatusOr<std::size_t> CheckValues(const v1::ApplySpec& spec) {
  std::size_t sources = spec.values_size();
  std::size_t file_bytes = 0;
  std::size_t set_bytes = 0;
  bool has_nul = false;
  const auto add_set = [&](const std::string& text) {
    set_bytes += text.size();
    has_nul = has_nul || text.find('\0') != std::string::npos;
  };
  for (const std::string& file : spec.values()) file_bytes += file.size();
  for (const auto* sets : {&spec.set(), &spec.set_string(), &spec.set_json()}) {
    sources += sets->size();
    std::ranges::for_each(*sets, add_set);
  }
  for (const v1::FileValue& value : spec.set_file()) {
    if (!IsOneKey(value.key()) || value.contents().empty() || (!value.list() && value.contents_size() > 1))
      return InvalidArgument("a --set-file value needs one key, and the contents of a file");
    add_set(value.key());
    sources += value.contents_size();
    for (const std::string& file : value.contents()) file_bytes += file.size();
  }
  if (sources > kMaxValuesSources)
    return InvalidArgument("there are more than {} values files and --set flags", kMaxValuesSources);
  if (file_bytes > kMaxValuesBytes)
    return InvalidArgument("the values files are larger than {} MiB", kMaxValuesBytes >> 20);
  if (set_bytes > kMaxSetBytes)
    return InvalidArgument("the --set flags are longer than {} KiB; use a values file", kMaxSetBytes >> 10);
  if (has_nul) return InvalidArgument("a --set flag holds a NUL byte");
  return file_bytes;
}

bool HasWord(std::string_view text, std::string_view word) {
  const auto joins = [&](std::size_t at) { return at < text.size() && absl::ascii_isalnum(text[at]); };
  for (std::size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if (!joins(at - 1) && !joins(at + word.size())) return true;
  }
  return false;
}

// Any text can become a template, through `tpl`.
void NoteFunctions(std::string_view text, Inputs& inputs) {
  for (std::size_t open = text.find("{{"); open != std::string_view::npos;) {
    const std::size_t close = text.find("}}", open);
    const std::string_view action = text.substr(open, close - open);
    inputs.looks_up = inputs.looks_up || HasWord(action, "lookup");
    inputs.tells_time = inputs.tells_time || HasWord(action, "now");
    open = text.find("{{", close);
  }
}

class ValuesStager {
 public:
  ValuesStager(HelmProgram& helm, Inputs& inputs) : helm_(helm), inputs_(inputs) {}

  absl::Status Stage(const v1::ApplySpec& spec) {
    helm::YamlBudget budget{.max_nodes = helm::kMaxRenderedNodes, .max_bytes = kMaxValuesBytes};
    const auto conceal = [this](std::string_view text) { helm_.redactor().ConcealQuoted(text); };
    for (int number = 0; const std::string& file : spec.values()) {
      const std::string name = fmt::format("values-file-{}", ++number);
      BELAY_RETURN_IF_ERROR(WithContext(helm::MeasureYaml(file, budget, conceal),
                                        "with " + name + ", the values are too large"));
      BELAY_ASSIGN_OR_RETURN(const std::string path, helm_.Add(name, file));
      Note("--values", file);
      inputs_.flags.push_back("--values=" + path);
    }
    for (const std::string& set : spec.set_json()) {
      // Helm's error for one that it cannot parse is the whole flag.
      helm_.redactor().Conceal(set);
      for (const absl::string_view piece : absl::StrSplit(set, '"')) conceal({piece.data(), piece.size()});
      AddSet("--set-json", set);
    }
    for (const auto& [flag, sets] :
         {std::pair("--set", &spec.set()), std::pair("--set-string", &spec.set_string())}) {
      for (const std::string& set : *sets) {
        for (const absl::string_view pair : absl::StrSplit(set, ',')) {
          if (const std::size_t equals = pair.find('='); equals != absl::string_view::npos)
            conceal(std::string(pair.substr(equals + 1)));
        }
        AddSet(flag, set);
      }
    }
    for (const v1::FileValue& value : spec.set_file()) BELAY_RETURN_IF_ERROR(AddFiles(value));
    inputs_.has_values = !inputs_.flags.empty();
    inputs_.values_digest = digest_.FinishHex();
    return absl::OkStatus();
  }

 private:
  void Note(std::string_view flag, std::string_view text) {
    digest_.Update(fmt::format("{} {}:", flag, text.size()));
    digest_.Update(text);
    NoteFunctions(text, inputs_);
  }

  void AddSet(const std::string& flag, const std::string& set) {
    Note(flag, set);
    inputs_.flags.push_back(flag + "=" + set);
  }

  absl::Status AddFiles(const v1::FileValue& value) {
    std::vector<std::string> paths;
    for (const std::string& file : value.contents()) {
      BELAY_ASSIGN_OR_RETURN(paths.emplace_back(),
                             helm_.Add("the file for " + value.key().substr(0, 100), file));
      helm_.redactor().Conceal(std::string(absl::StripAsciiWhitespace(file)));
      Note((value.list() ? "--set-file list " : "--set-file ") + value.key(), file);
    }
    const std::string joined = fmt::format("{}", fmt::join(paths, ","));
    inputs_.flags.push_back(
        fmt::format("--set-file={}={}", value.key(), value.list() ? "{" + joined + "}" : joined));
    return absl::OkStatus();
  }

  HelmProgram& helm_;
  Inputs& inputs_;
  Sha256 digest_;
};

// `helm package` and `helm dependency build` stamp what they make, so the same chart has many archives.
absl::Status DigestChart(Inputs& inputs) {
  std::vector<std::string> digests;
  BELAY_RETURN_IF_ERROR(ForEachChartFile(inputs.chart, [&](const ChartFile& file) {
    if (file.is_subchart || file.bytes.empty()) return absl::OkStatus();
    if (digests.size() >= 5 * kMaxChartFiles)
      return InvalidArgument("the chart and its subcharts have more than {} files", 5 * kMaxChartFiles);
    NoteFunctions(file.bytes, inputs);
    if (!file.path.ends_with("Chart.lock")) digests.push_back(Sha256Hex(Sha256Hex(file.bytes) + file.path));
    return absl::OkStatus();
  }));
  std::ranges::sort(digests);
  Sha256 all;
  for (const std::string& digest : digests) all.Update(digest);
  inputs.chart_digest = all.FinishHex();
  return absl::OkStatus();
}

absl::Status InspectChart(const Context& context, Inputs& inputs) {
  BELAY_ASSIGN_OR_RETURN(const Budget::Share memory, TakeWorkingMemory(kChartWalkBytes));
  absl::Status digested = DigestChart(inputs);
  if (!context.in_agent()) {
    if (digested.ok()) return digested;
    // On the caller's own machine, Helm judges an archive that the agent would not take.
    BELAY_ASSIGN_OR_RETURN(const std::string archive, ReadFile(inputs.chart, 2 * kMaxChartBytes));
    inputs.chart_digest = Sha256Hex(archive);
    inputs.looks_up = inputs.tells_time = true;
    return absl::OkStatus();
  }
  BELAY_RETURN_IF_ERROR(digested);
  BELAY_ASSIGN_OR_RETURN(const bool outside, SchemaRefersOutside(inputs.chart));
  if (outside) {
    inputs.flags.emplace_back("--skip-schema-validation");
    inputs.warnings.emplace_back(
        "The values are not checked against the chart's values.schema.json: it refers to other files, which "
        "the agent does not read.");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Inputs> PrepareInputs(const Context& context, HelmProgram& helm, const v1::ApplySpec& spec) {
  BELAY_ASSIGN_OR_RETURN(const std::size_t file_bytes, CheckValues(spec));
  Inputs inputs;
  {
    BELAY_ASSIGN_OR_RETURN(const Budget::Share memory, TakeWorkingMemory(16 * file_bytes));
    BELAY_RETURN_IF_ERROR(ValuesStager(helm, inputs).Stage(spec));
  }
  if (spec.reuse_values()) {
    inputs.upgrade_flags = {"--reuse-values"};
  } else if (spec.reset_then_reuse_values()) {
    inputs.upgrade_flags = {"--reset-then-reuse-values"};
  } else if (inputs.has_values) {
    inputs.upgrade_flags = {"--reset-values"};
  }
  if (spec.take_ownership()) inputs.flags.emplace_back("--take-ownership");
  BELAY_ASSIGN_OR_RETURN(inputs.chart, FetchChart(helm, spec.chart()));
  BELAY_RETURN_IF_ERROR(InspectChart(context, inputs));
  return inputs;
}

}  // namespace belay::operations
