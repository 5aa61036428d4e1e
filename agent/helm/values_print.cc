// Helm holds every number as a float64, and prints YAML with Go's port of libyaml. So the layout is
// libyaml's, and this file supplies what Go decides: the order of keys, the spelling of numbers, and what is
// quoted.
#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/time/time.h>
#include <yaml.h>

#include <charconv>
#include <clocale>
#include <cmath>
#include <cwctype>

#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/helm/payload.h"
#include "agent/helm/values.h"

namespace belay::helm {
namespace {

std::string Shortest(double number, std::chars_format format) {
  std::array<char, 64> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number, format).ptr};
}

std::string GoJsonNumber(double number) {
  const double size = std::abs(number);
  std::string text = Shortest(number, std::chars_format::scientific);
  if (size != 0 && (size < 1e-6 || size >= 1e21)) return absl::StrReplaceAll(text, {{"e-0", "e-"}});
  if (size < 0x1p53) return Shortest(number, std::chars_format::fixed);
  // Go pads the shortest digits with zeros, where C++ gives the exact value.
  const std::size_t length = Shortest(number, std::chars_format::fixed).size();
  text.resize(text.find('e'));
  std::erase(text, '.');
  text.resize(length, '0');
  return text;
}

std::string GoYamlNumber(double number) {
  std::string text = GoJsonNumber(number);
  std::int64_t whole = 0;
  if (absl::SimpleAtoi(text, &whole)) return std::to_string(whole);
  if (std::uint64_t large = 0; absl::SimpleAtoi(text, &large)) return text;
  const double size = std::abs(number);
  return Shortest(number,
                  size < 1e-4 || size >= 1e6 ? std::chars_format::scientific : std::chars_format::fixed);
}

// Takes the front of a text apart.
struct Cursor {
  // At least `least` and at most `most` characters of `choices`.
  bool Take(std::string_view choices, std::size_t least = 1, std::size_t most = 1) {
    const std::size_t count = std::min({rest.find_first_not_of(choices), rest.size(), most});
    if (count >= least) rest.remove_prefix(count);
    return count >= least;
  }
  bool Digits(std::size_t least = 1, std::size_t most = SIZE_MAX) { return Take("0123456789", least, most); }

  std::string_view rest;
};

bool ReadsAsNumber(std::string_view text) {
  if (text.find_first_of("+-.0123456789") != 0) return false;
  std::string plain = absl::AsciiStrToLower(std::string(text));
  std::erase(plain, '_');
  Cursor at{plain};
  at.Take("+-");
  for (const auto& [prefix, base] : {std::pair("0x", 16), std::pair("0o", 8), std::pair("0b", 2)}) {
    if (!at.rest.starts_with(prefix)) continue;
    std::uint64_t number = 0;
    const auto [end, error] = std::from_chars(at.rest.begin() + 2, at.rest.end(), number, base);
    return error == std::errc() && end == at.rest.end();
  }
  const bool whole = at.Digits();
  const bool fraction = at.Take(".") && at.Digits();
  if ((!whole && !fraction) || (at.Take("e") && !(at.Take("+-", 0) && at.Digits()))) return false;
  double number = 0;
  return at.rest.empty() && absl::SimpleAtod(plain, &number) && std::isfinite(number);
}

// Such as 12:30, which YAML 1.1 takes for a number in base 60.
bool ReadsAsBase60(std::string_view text) {
  Cursor at{text};
  at.Take("+-");
  if (!at.Digits() || !at.Take("0123456789_", 0, SIZE_MAX) || !at.rest.starts_with(':')) return false;
  while (at.Take(":")) {
    if (!(at.Take("012345") ? at.Digits(0, 1) : at.Digits(1, 1))) return false;
  }
  if (at.Take(".")) at.Take("0123456789_", 0, SIZE_MAX);
  return at.rest.empty();
}

bool ReadsAsTime(const std::string& text) {
  Cursor at{text};
  if (!at.Digits(4, 4) || !at.Take("-") || absl::ascii_isspace(text.back())) return false;
  const auto formats = {"%Y-%m-%d%ET%H:%M:%E*S%Ez", "%Y-%m-%d %H:%M:%E*S", "%Y-%m-%d"};
  return std::ranges::any_of(formats, [&](const char* format) {
    absl::Time time;
    return absl::ParseTime(format, text, &time, nullptr);
  });
}

bool ReadsAsNoString(const std::string& text) {
  static constexpr auto kWords = std::to_array<std::string_view>(
      {"",     "~",    "null", "Null",  "NULL",  "y",     "Y",     "yes",   "Yes",  "YES",
       "true", "True", "TRUE", "on",    "On",    "ON",    "n",     "N",     "no",   "No",
       "NO",   "off",  "Off",  "OFF",   "false", "False", "FALSE", ".nan",  ".NaN", ".NAN",
       ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF"});
  return std::ranges::count(kWords, text) > 0 || ReadsAsNumber(text) || ReadsAsBase60(text) ||
         ReadsAsTime(text);
}

bool IsUnicodeLetter(char32_t c) {
  if (c < 0x80) return absl::ascii_isalpha(c);
  static const locale_t kUnicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  return kUnicode == nullptr || iswalpha_l(c, kUnicode) != 0;
}

// Letters come after everything else, and runs of digits compare as numbers.
bool KeyComesFirst(const std::u32string& a, const std::u32string& b) {
  const auto is_digit = [](char32_t c) { return c >= '0' && c <= '9'; };
  const std::size_t at = std::ranges::mismatch(a, b).in1 - a.begin();
  if (at == a.size() || at == b.size()) return a.size() < b.size();
  if (IsUnicodeLetter(a[at]) || IsUnicodeLetter(b[at]))
    return IsUnicodeLetter(b[at]) && (!IsUnicodeLetter(a[at]) || a[at] < b[at]);
  bool zeros_count = false;  // They do within a number, but not at its start.
  for (std::size_t i = at; (a[at] == '0' || b[at] == '0') && i > 0 && is_digit(a[i - 1]); --i)
    zeros_count = zeros_count || a[i - 1] != '0';
  const auto rank = [&](const std::u32string& key) {
    std::uint64_t number = zeros_count ? 1 : 0;
    std::size_t end = at;
    for (; end < key.size() && is_digit(key[end]); ++end) number = number * 10 + (key[end] - '0');
    return std::tuple(static_cast<std::int64_t>(number), end, key[at]);
  };
  return rank(a) < rank(b);
}

class ValuesEmitter {
 public:
  absl::StatusOr<std::string> Print(const json& values) && {
    if (yaml_emitter_initialize(&emitter_) == 0) throw std::bad_alloc();
    const absl::Cleanup free = [this] { yaml_emitter_delete(&emitter_); };
    const auto append = [](void* text, unsigned char* bytes, std::size_t size) {
      static_cast<std::string*>(text)->append(bytes, bytes + size);
      return 1;
    };
    yaml_emitter_set_output(&emitter_, append, &text_);
    yaml_emitter_set_unicode(&emitter_, 1);
    Emit(yaml_stream_start_event_initialize(&event_, YAML_UTF8_ENCODING));
    Emit(yaml_document_start_event_initialize(&event_, nullptr, nullptr, nullptr, /*implicit=*/1));
    Value(values);
    // The stream is not ended: libyaml may then add a line of dots, which Go does not.
    Emit(yaml_document_end_event_initialize(&event_, /*implicit=*/1));
    if (!ok_ || yaml_emitter_flush(&emitter_) == 0)
      return absl::InternalError("cannot print the values as YAML");
    return std::move(text_);
  }

 private:
  void Emit(int initialized) {
    if (initialized != 0 && !ok_) yaml_event_delete(&event_);
    ok_ = ok_ && initialized != 0 && yaml_emitter_emit(&emitter_, &event_) != 0;
  }

  void Scalar(const std::string& text, yaml_scalar_style_t style = YAML_PLAIN_SCALAR_STYLE) {
    Emit(yaml_scalar_event_initialize(&event_, nullptr, nullptr,
                                      reinterpret_cast<const yaml_char_t*>(text.data()),
                                      static_cast<int>(text.size()), 1, 1, style));
  }

  void String(const std::string& text) {
    if (text.find('\n') != std::string::npos) return Scalar(text, YAML_LITERAL_SCALAR_STYLE);
    Scalar(text, ReadsAsNoString(text) ? YAML_DOUBLE_QUOTED_SCALAR_STYLE : YAML_PLAIN_SCALAR_STYLE);
  }

  void Value(const json& value) {
    if (value.is_string()) return String(value.get_ref<const std::string&>());
    if (value.is_number()) return Scalar(GoYamlNumber(value.get<double>()));
    if (!value.is_structured()) return Scalar(value.dump());
    if (value.is_array()) {
      Emit(yaml_sequence_start_event_initialize(&event_, nullptr, nullptr, 1, YAML_BLOCK_SEQUENCE_STYLE));
      for (const json& element : value) Value(element);
      return Emit(yaml_sequence_end_event_initialize(&event_));
    }
    std::vector<std::pair<std::u32string, std::string>> keys;
    for (const auto& item : value.items())
      keys.emplace_back(boost::locale::conv::utf_to_utf<char32_t>(item.key()), item.key());
    // Go's order is not a strict weak one, which only a merge sort is safe with.
    std::ranges::stable_sort(keys, KeyComesFirst, [](const auto& key) -> const auto& { return key.first; });
    Emit(yaml_mapping_start_event_initialize(&event_, nullptr, nullptr, 1, YAML_BLOCK_MAPPING_STYLE));
    for (const auto& [characters, key] : keys) {
      String(key);
      Value(value[key]);
    }
    Emit(yaml_mapping_end_event_initialize(&event_));
  }

  yaml_emitter_t emitter_{};
  yaml_event_t event_{};
  bool ok_ = true;
  std::string text_;
};

void AppendGoJson(const json& value, std::string& text) {
  if (value.is_number()) {
    text += GoJsonNumber(value.get<double>());
  } else if (value.is_primitive()) {
    text += DumpJson(value);
  } else {
    text += value.is_array() ? '[' : '{';
    for (bool first = true; const auto& item : value.items()) {
      if (!std::exchange(first, false)) text += ',';
      if (value.is_object()) text += DumpJson(item.key()) + ":";
      AppendGoJson(item.value(), text);
    }
    text += value.is_array() ? ']' : '}';
  }
}

absl::StatusOr<json> ParseValues(std::string_view values) {
  BELAY_RETURN_IF_ERROR(CheckJsonShape(values, kMaxJsonDepth));
  return belay::ParseJson(values);
}

}  // namespace

absl::StatusOr<std::string> PrintValuesAsYaml(std::string_view values) {
  BELAY_ASSIGN_OR_RETURN(const json parsed, ParseValues(values));
  return ValuesEmitter().Print(parsed);
}

absl::StatusOr<std::string> PrintValuesAsJson(std::string_view values) {
  BELAY_ASSIGN_OR_RETURN(const json parsed, ParseValues(values));
  std::string text;
  AppendGoJson(parsed, text);
  return absl::StrReplaceAll(
      text + "\n",
      {{"<", "\\u003c"}, {">", "\\u003e"}, {"&", "\\u0026"}, {"\u2028", "\\u2028"}, {"\u2029", "\\u2029"}});
}

}  // namespace belay::helm
