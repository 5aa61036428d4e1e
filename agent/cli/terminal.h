// Text for people and programs, questions, and Ctrl-C.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdio>
#include <stop_token>

#include "agent/base/json.h"
#include "agent/model/common.h"

namespace google::protobuf {
class Message;
}

namespace belay::cli {

// Escapes control characters, marks that reorder text, and bytes that are not UTF-8. The result is one line.
std::string Printable(std::string_view text);
// The same, but tabs and line breaks stay. Every line begins with `indent` and ends with a newline.
std::string Indented(std::string_view text, std::string_view indent);

enum class Color : std::uint8_t { kNone = 0, kBold = 1, kRed = 31, kGreen = 32, kYellow = 33, kCyan = 36 };

struct Style {
  bool colored = false;

  std::string operator()(Color color, std::string_view text) const;
};

// Aligns columns as kubectl does, and makes every cell Printable.
class Table {
 public:
  explicit Table(std::vector<std::string> header) { Add(std::move(header)); }
  // The last cell of a row that is shorter than the header runs on over the other columns.
  void Add(std::vector<std::string> row);
  // The rows added since the last call. Columns never narrow, so later rows line up with earlier ones.
  std::string Take();

 private:
  std::vector<std::vector<std::string>> rows_;
  std::vector<std::size_t> widths_;
};

// Proto JSON with its defaults.
absl::StatusOr<nlohmann::ordered_json> ToDocument(const google::protobuf::Message& message);
// As JSON, or with `format` "yaml" as YAML.
std::string Serialize(const nlohmann::ordered_json& document, std::string_view format);
absl::StatusOr<std::string> Serialize(const google::protobuf::Message& message, std::string_view format);

// Standard output or standard error.
class Output {
 public:
  explicit Output(std::FILE* file);

  // Unbuffered. False when the text could not be written.
  bool Write(std::string_view text) const;
  // A terminal that can redraw a line.
  bool live() const { return live_; }
  Style style() const { return style_; }

 private:
  std::FILE* file_;
  bool live_;
  Style style_;
};

// To standard output.
absl::Status Print(std::string_view text);
absl::Status Print(const google::protobuf::Message& message, std::string_view format);

// To standard error.
void Warn(std::string_view message);
void ReportError(std::string_view message);

// Asks on standard error and reads a line of standard input. Anything but a yes is a no, and is reported.
bool Ask(std::string_view question, const std::stop_token& stop);

// From the first call on, SIGINT and SIGTERM request this token. The same signal again ends the process.
std::stop_token CatchInterrupts();

}  // namespace belay::cli
