#include "agent/cli/flags.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>

#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/cli/arguments.h"

namespace belay::cli {
namespace {

template <typename T>
T ValueOf(const absl::StatusOr<T>& parsed, const std::string& flag) {
  if (!parsed.ok()) throw CLI::ValidationError(flag, Message(parsed.status()));
  return *parsed;
}

std::string NotUtf8(const std::string& word) { return IsUtf8(word) ? "" : "the text is not UTF-8"; }

}  // namespace

Argument Argument::Required() const { return {option->required()}; }
Argument Argument::Needs(Argument other) const { return {option->needs(other.option)}; }
Argument Argument::FromEnvironment(const std::string& name) const { return {option->envname(name)}; }
Argument Argument::ShowDefault(const std::string& text) const { return {option->default_str(text)}; }
Argument Argument::Utf8() const { return {option->check(NotUtf8)}; }

Argument Argument::Name(bool may_be_empty) const {
  return {option->check([may_be_empty](const std::string& word) -> std::string {
    if (word.empty() && !may_be_empty) return "a name cannot be empty";
    return word.starts_with('-') ? fmt::format("\"{}\" starts with a dash, which no name may", word)
                                 : NotUtf8(word);
  })};
}

Argument Argument::Short() const {
  return {
      option->transform([](const std::string& word) { return word.substr(word.starts_with('=') ? 1 : 0); })};
}

Subcommand Subcommand::Add(Word name, Action action, Word help) const {
  const auto choose = [slot = chosen, action = std::move(action)](std::size_t) { *slot = action; };
  return {app->add_subcommand(name, help)->preparse_callback(choose), chosen};
}

void Subcommand::Finally(std::function<void()> step) const { app->final_callback(std::move(step)); }

Argument Subcommand::Switch(Word name, bool& value, Word help) const {
  return {app->add_flag(name, value, help)};
}

Argument Subcommand::Text(Word name, std::string& value, Word type, Word help) const {
  return {app->add_option(name, value, help)->type_name(type)};
}

Argument Subcommand::Path(Word name, std::filesystem::path& value, Word type, Word help) const {
  return {app->add_option(name, value, help)->type_name(type)};
}

// Help and completion both take the choices from the type's name.
Argument Subcommand::Choice(Word name, std::string& value, Word choices, Word help) const {
  return {Text(name, value, choices, help).option->check([choices](Word word) {
    const std::vector<std::string> words = absl::StrSplit(choices, '|');
    return std::ranges::count(words, word) > 0 ? "" : fmt::format("\"{}\" is not one of {}", word, choices);
  })};
}

Argument Subcommand::Repeatable(Word name, std::vector<std::string>& values, Word type, Word help) const {
  return {app->add_option(name, values, help)->type_name(type)->allow_extra_args(false)->take_all()};
}

Argument Subcommand::Objects(Word name, std::vector<ObjectRef>& values, Word help) const {
  const auto store = [&values, name](const std::vector<std::string>& words) {
    for (Word word : words) values.push_back(ValueOf(ParseObject(word), name));
  };
  CLI::Option* option = app->add_option_function<std::vector<std::string>>(name, store, help);
  return Argument{option->type_name("KIND/[NS/]NAME")->allow_extra_args(false)->take_all()}.Utf8();
}

Argument Subcommand::OtherRelease(Word name, std::optional<ReleaseKey>& value, Word help) const {
  const auto store = [&value, name](Word word) {
    const std::size_t slash = word.find('/');
    value = slash == std::string::npos ? ReleaseKey{"", word}
                                       : ReleaseKey{word.substr(0, slash), word.substr(slash + 1)};
    if (slash == 0 || value->name.empty())
      throw CLI::ValidationError(name, fmt::format("\"{}\" is not NAME or NAMESPACE/NAME", word));
  };
  return Argument{app->add_option_function<std::string>(name, store, help)->type_name("[NS/]NAME")}.Utf8();
}

Argument Subcommand::Number(Word name, int& value, int least, Word help) const {
  const auto store = [&value, least, name](Word word) {
    if (!absl::SimpleAtoi(word, &value) || value < least)
      throw CLI::ValidationError(name, fmt::format("\"{}\" is not a whole number from {} up", word, least));
  };
  return {app->add_option_function<std::string>(name, store, help)->type_name("N")};
}

Argument Subcommand::Duration(Word name, Seconds& value, Word help) const {
  const auto store = [&value, name](Word word) { value = ValueOf(ParseDuration(word), name); };
  return {app->add_option_function<std::string>(name, store, help)->type_name("DURATION")};
}

}  // namespace belay::cli
