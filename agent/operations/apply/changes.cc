#include "agent/operations/apply/changes.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>

#include <dtl/dtl.hpp>

#include "agent/base/status.h"
#include "agent/helm/manifest.h"
#include "agent/kube/object.h"
#include "agent/model/containers.h"
#include "agent/operations/action.h"

namespace belay::operations {
namespace {

// An object's text. Its memory is bounded: past the limit it takes no more lines.
struct Lines : std::vector<std::string> {
  static constexpr std::size_t kMaxBytes = std::size_t{8} << 20;
  static constexpr std::size_t kBytesPerLine = 160;  // With what comparing it takes.

  void Add(std::string line) {
    bytes += kBytesPerLine + line.size();
    if (!full()) push_back(std::move(line));
  }
  bool full() const { return bytes > kMaxBytes; }

  std::size_t bytes = 0;
};

constexpr std::size_t kContextLines = 3;
constexpr std::size_t kMaxObjectComparisons = 1'000'000;
constexpr std::size_t kMaxComparisons = 20'000'000;
constexpr std::array kSecretFields = {"data", "stringData"};

std::string Scalar(const json& value) {
  if (!value.is_string()) return DumpJson(value);
  const auto& text = value.get_ref<const std::string&>();
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_./:(), ").find(c) != std::string_view::npos;
  };
  const bool bare = !text.empty() && (absl::ascii_isalpha(text.front()) || text.front() == '(') &&
                    text.back() != ' ' && std::ranges::all_of(text, plain) && !json::accept(text);
  return bare ? text : DumpJson(value);
}

// Writes `value` in the manner of YAML, for reading only. `lead` is what its first line starts with.
void Print(const json& value, const std::string& lead, std::size_t indent, Lines& lines) {
  if (lines.full()) return;
  const std::string margin(indent, ' ');
  if (value.is_structured() && !value.empty()) {
    const bool shares_line = lead.empty() || lead.ends_with("- ");
    if (!shares_line) lines.Add(lead.substr(0, lead.size() - 1));
    std::string start = shares_line ? lead : margin;
    for (const auto& item : value.items()) {
      Print(item.value(), start + (value.is_array() ? "- " : Scalar(item.key()) + ": "), indent + 2, lines);
      start = margin;
    }
  } else if (value.is_string() && value.get_ref<const std::string&>().find('\n') != std::string::npos) {
    std::string text = value;
    const bool ends_line = text.ends_with('\n');
    if (ends_line) text.pop_back();
    lines.Add(lead + (ends_line ? "|" : "|-"));
    for (const absl::string_view line : absl::StrSplit(text, '\n')) {
      const bool printable =
          std::ranges::none_of(line, [](char c) { return absl::ascii_iscntrl(c) && c != '\t'; });
      lines.Add(margin + (printable ? std::string(line) : DumpJson(std::string(line))));
    }
  } else {
    lines.Add(lead + Scalar(value));
  }
}

// `secret` with each value replaced by a mark, which is `changed` where `other` has another value.
json Redacted(json secret, const json& other, const std::string& changed) {
  if (!secret.is_object()) return secret;
  for (const char* field : kSecretFields) {
    if (!secret.contains(field)) continue;
    const json& others = At(other, std::string("/") + field);
    json& values = secret[field];
    if (!values.is_object()) {
      values = other.is_null() || values == others ? "(redacted)" : changed;
      continue;
    }
    for (const auto& item : values.items()) {
      const bool differs = others.contains(item.key()) && others[item.key()] != item.value();
      item.value() = differs ? changed : "(redacted)";
    }
  }
  return secret;
}

// dtl's time grows with the product of size and difference, and it has no limit of its own. It leaks if
// a comparison throws, so past the limit all lines are equal, which ends it at once.
struct CountingEqual {
  std::size_t* left;

  bool impl(std::string_view a, std::string_view b) const {
    if (*left == 0) return true;
    --*left;
    return a == b;
  }
};

struct Edit {
  char mark;  // ' ', '-' or '+'
  std::string_view line;
};

class Differ {
 public:
  std::string Diff(const json& before, const json& after) {
    if (bytes_left_ == 0) return std::string(kCut);
    Lines from;
    Lines to;
    if (!before.is_null()) Print(before, "", 0, from);
    if (!after.is_null()) Print(after, "", 0, to);
    if (from.full() || to.full()) return std::string(kCut);
    std::string text = Hunks(Edits(from, to));
    const std::size_t limit = std::min(kMaxObjectDiffBytes, bytes_left_);
    bytes_left_ -= std::min(text.size(), limit);
    if (text.size() > limit) text = text.substr(0, text.rfind('\n', limit) + 1) + std::string(kCut);
    return text;
  }

 private:
  static constexpr std::string_view kCut = "\\ The rest of this diff is too large to show\n";

  std::vector<Edit> Edits(const Lines& from, const Lines& to) {
    using Views = std::vector<std::string_view>;
    std::vector<Edit> edits;
    std::size_t left = std::min(kMaxObjectComparisons, comparisons_left_);
    comparisons_left_ -= left;
    dtl::Diff<std::string_view, Views, CountingEqual> diff(Views(from.begin(), from.end()),
                                                           Views(to.begin(), to.end()),
                                                           /*deleteFirst=*/true, CountingEqual{&left});
    diff.compose();
    if (left > 0) {
      for (const auto& [line, info] : diff.getSes().getSequence()) {
        const char change = info.type == dtl::SES_ADD ? '+' : '-';
        edits.push_back({info.type == dtl::SES_COMMON ? ' ' : change, line});
      }
    } else {
      for (const std::string& line : from) edits.push_back({'-', line});
      for (const std::string& line : to) edits.push_back({'+', line});
    }
    comparisons_left_ += left;
    return edits;
  }

  static std::string Hunks(const std::vector<Edit>& edits) {
    std::vector<bool> shown(edits.size());
    for (std::size_t i = 0; i < edits.size(); ++i) {
      if (edits[i].mark == ' ') continue;
      const std::size_t end = std::min(i + kContextLines + 1, edits.size());
      for (std::size_t near = i - std::min(i, kContextLines); near < end; ++near) shown[near] = true;
    }
    std::string text;
    std::size_t from = 0;
    std::size_t to = 0;
    for (std::size_t i = 0; i < edits.size();) {
      const std::size_t from_start = from;
      const std::size_t to_start = to;
      const bool in_hunk = shown[i];
      std::string body;
      for (; i < edits.size() && shown[i] == in_hunk; ++i) {
        from += edits[i].mark != '+' ? 1 : 0;
        to += edits[i].mark != '-' ? 1 : 0;
        if (in_hunk) body += fmt::format("{}{}\n", edits[i].mark, edits[i].line);
      }
      if (!in_hunk) continue;
      text += fmt::format("@@ -{},{} +{},{} @@\n{}", std::min(from_start + 1, from), from - from_start,
                          std::min(to_start + 1, to), to - to_start, body);
    }
    return text;
  }

  std::size_t bytes_left_ = kMaxDiffBytes;
  std::size_t comparisons_left_ = kMaxComparisons;
};

}  // namespace

absl::StatusOr<Objects> ReadObjects(std::string_view manifest, const std::string& ns) {
  BELAY_ASSIGN_OR_RETURN(std::vector<json> documents, helm::DocumentToJson(manifest));
  Objects objects;
  for (json& object : documents) {
    const ObjectRef ref = kube::RefOf(object, ns);
    if (!ref.kind.empty() && !ref.name.empty()) objects[ref] = std::move(object);
  }
  return objects;
}

std::vector<v1::ObjectChange> Compare(const Objects& before, const Objects& after, bool show_secrets) {
  std::vector<v1::ObjectChange> changes;
  Differ differ;
  const auto add = [&](const ObjectRef& ref, v1::ObjectChange::Kind kind, const json& from, const json& to) {
    v1::ObjectChange& change = changes.emplace_back();
    *change.mutable_object() = ToProto(ref);
    change.set_kind(kind);
    change.set_data(IsDataKind(ref));
    change.set_diff(IsCore(ref, "Secret") && !show_secrets
                        ? differ.Diff(Redacted(from, to, "(redacted, old value)"),
                                      Redacted(to, from, "(redacted, new value)"))
                        : differ.Diff(from, to));
  };
  // Changes come first, so that whole objects do not use up the room.
  for (const auto& [ref, object] : after) {
    const json* old = FindOrNull(before, ref);
    if (old != nullptr && *old != object) add(ref, v1::ObjectChange::KIND_CHANGED, *old, object);
  }
  for (const auto& [ref, object] : after) {
    if (!before.contains(ref)) add(ref, v1::ObjectChange::KIND_ADDED, nullptr, object);
  }
  for (const auto& [ref, object] : before) {
    if (!after.contains(ref)) add(ref, v1::ObjectChange::KIND_REMOVED, object, nullptr);
  }
  return changes;
}

void ConcealSecrets(const Objects& objects, Redactor& redactor) {
  for (const auto& [ref, object] : objects) {
    if (!IsCore(ref, "Secret")) continue;
    for (const auto& [key, base64] : TextMap(object, "/data")) {
      redactor.Conceal(base64);
      if (std::string plain; absl::Base64Unescape(base64, &plain)) redactor.Conceal(plain);
    }
    for (const auto& [key, plain] : TextMap(object, "/stringData")) {
      redactor.Conceal(plain);
      redactor.Conceal(absl::Base64Escape(plain));
    }
  }
}

}  // namespace belay::operations
