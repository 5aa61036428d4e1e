// Parses JSON as Go does, within limits.
#include <absl/strings/ascii.h>
#include <simdjson.h>

#include <span>
#include <stdexcept>

#include "agent/base/status.h"
#include "agent/helm/payload.h"

namespace belay::helm {
namespace {

namespace ondemand = simdjson::ondemand;
using Type = JsonValue::Type;

static_assert(kJsonPadding >= simdjson::SIMDJSON_PADDING);

struct Storage {
  std::string text;
  ondemand::parser parser;
};

std::string_view TrimEnd(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

// Go's decoder ignores case.
bool SameKey(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, absl::ascii_tolower, absl::ascii_tolower);
}

bool IsNumber(std::string_view text) {
  const auto take = [&](std::string_view choices) {
    const bool found = !text.empty() && choices.find(text.front()) != std::string_view::npos;
    if (found) text.remove_prefix(1);
    return found;
  };
  const auto take_digits = [&] {
    const std::size_t count = std::min(text.find_first_not_of("0123456789"), text.size());
    text.remove_prefix(count);
    return count > 0;
  };
  take("-");
  if (!take("0") && !take_digits()) return false;
  if (take(".") && !take_digits()) return false;
  if (take("eE")) {
    take("+-");
    if (!take_digits()) return false;
  }
  return text.empty();
}

// simdjson checks only what it is asked for, so this visits every value. Like simdjson, it throws.
class Walker {
 public:
  Walker(ondemand::document& document, std::string_view text, std::span<const std::string_view> opened)
      : document_(document), text_(text), opened_(opened) {}

  JsonValue Read(ondemand::value value, std::size_t depth, bool open) {
    if (depth > kMaxJsonDepth)
      throw std::length_error(fmt::format("nests deeper than {} levels", kMaxJsonDepth));
    if (++values_ > kMaxJsonValues)
      throw std::length_error(fmt::format("has more than {} values", kMaxJsonValues));
    JsonValue result{.raw = TrimEnd(value.raw_json_token())};
    switch (value.type().value()) {
      case ondemand::json_type::object:
        result.type = Type::kObject;
        for (ondemand::field field : value.get_object()) {
          const std::string_view key = field.unescaped_key();
          JsonValue member = Read(field.value(), depth + 1, open && IsOpened(key));
          member.key = key;
          if (open) Keep(std::move(member), result);
        }
        result.raw = TrimEnd({result.raw.begin(), Position()});
        break;
      case ondemand::json_type::array:
        result.type = Type::kArray;
        for (const ondemand::value element : value.get_array()) {
          JsonValue child = Read(element, depth + 1, open);
          if (open) Keep(std::move(child), result);
        }
        result.raw = TrimEnd({result.raw.begin(), Position()});
        break;
      case ondemand::json_type::string:
        result.type = Type::kString;
        result.text = value.get_string();
        break;
      default:
        result.type = AtomType(result.raw);
    }
    return result;
  }

  // Of the next token.
  const char* Position() {
    const char* position = nullptr;
    return document_.current_location().get(position) == simdjson::SUCCESS ? position : text_.end();
  }

 private:
  static Type AtomType(std::string_view raw) {
    if (raw == "null") return Type::kNull;
    if (raw == "true" || raw == "false") return Type::kBoolean;
    if (IsNumber(raw)) return Type::kNumber;
    throw simdjson::simdjson_error(simdjson::TAPE_ERROR);
  }

  bool IsOpened(std::string_view key) const {
    return std::ranges::any_of(opened_, [&](std::string_view name) { return SameKey(key, name); });
  }

  void Keep(JsonValue child, JsonValue& parent) {
    if (++kept_ > kMaxOpenedJsonValues) {
      throw std::length_error(fmt::format("has more than {} fields and list entries", kMaxOpenedJsonValues));
    }
    parent.children.push_back(std::move(child));
  }

  ondemand::document& document_;
  std::string_view text_;
  std::span<const std::string_view> opened_;
  std::size_t values_ = 0;
  std::size_t kept_ = 0;
};

}  // namespace

const JsonValue& JsonValue::operator[](std::string_view name) const {
  static const JsonValue kAbsent;
  for (const JsonValue& child : children | std::views::reverse) {
    if (SameKey(child.key, name)) return child;
  }
  return kAbsent;
}

absl::StatusOr<JsonDocument> ParseJson(std::string text, std::initializer_list<std::string_view> opened) {
  const auto storage = std::make_shared<Storage>();
  storage->text = std::move(text);
  storage->text.reserve(storage->text.size() + kJsonPadding);
  const std::string_view view = storage->text;
  try {
    ondemand::document document = storage->parser.iterate(view.data(), view.size(), storage->text.capacity());
    if (document.type().value() != ondemand::json_type::object)
      return InvalidArgument("the JSON is not an object");
    // With the root closed at the very end, no walk can run past the last token.
    if (!TrimEnd(view).ends_with('}')) return InvalidArgument("the JSON is cut short");
    Walker walker(document, view, opened);
    JsonValue root = walker.Read(document.get_value(), 1, /*open=*/true);
    if (walker.Position() != view.end()) return InvalidArgument("text follows the JSON");
    return JsonDocument{storage, view, std::move(root)};
  } catch (const simdjson::simdjson_error& error) {
    return InvalidArgument("not valid JSON: {}", error.what());
  } catch (const std::length_error& error) {
    return InvalidArgument("the JSON {}", error.what());
  }
}

}  // namespace belay::helm
