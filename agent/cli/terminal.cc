#include "agent/cli/terminal.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <google/protobuf/util/json_util.h>
#include <poll.h>
#include <semaphore.h>
#include <unistd.h>

#include <boost/locale/utf.hpp>
#include <cerrno>
#include <csignal>
#include <thread>

#include "agent/base/files.h"
#include "agent/base/json.h"

namespace belay::cli {
namespace {

namespace utf = boost::locale::utf;

// The escapes are also YAML's.
std::string Escape(std::string_view text, bool keep_tabs) {
  std::string out;
  while (!text.empty()) {
    const char* next = text.begin();
    const utf::code_point code = utf::utf_traits<char>::decode(next, text.end());
    const std::size_t size = code == utf::illegal || code == utf::incomplete ? 0 : next - text.begin();
    if (size == 0) {
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else if ((code < 0x20 && !(keep_tabs && code == '\t')) || (code >= 0x7f && code < 0xa0)) {
      out += code == '\n' ? "\\n" : fmt::format("\\x{:02x}", code);
    } else if ((code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069) || code == 0xfeff ||
               code == 0xfffe || code == 0xffff) {
      out += fmt::format("\\u{:04x}", code);
    } else {
      out += text.substr(0, size);
    }
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  return out;
}

std::size_t Width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

// No YAML version reads such a word as anything but a string.
bool IsPlainWord(const std::string& text) {
  static const std::set<std::string> keywords = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.' || c == '/';
  };
  return !text.empty() && absl::ascii_isalpha(text[0]) && std::ranges::all_of(text, plain) &&
         !keywords.contains(absl::AsciiStrToLower(text));
}

// The first line continues the current one; the others begin with `indent`.
void AppendYaml(const nlohmann::ordered_json& value, const std::string& indent, std::string& out) {
  if (!value.is_structured() || value.empty()) {
    const bool plain = value.is_string() && IsPlainWord(value.get<std::string>());
    out += (plain ? value.get<std::string>() : Printable(value.dump())) + "\n";
    return;
  }
  for (auto entry = value.begin(); entry != value.end(); ++entry) {
    if (entry != value.begin()) out += indent;
    const std::string inner = value.is_object() && entry->is_array() ? indent : indent + "  ";
    if (value.is_array()) {
      out += "- ";
    } else {
      out += entry.key() + (entry->is_structured() && !entry->empty() ? ":\n" + inner : ": ");
    }
    AppendYaml(*entry, inner, out);
  }
}

void Report(Color color, std::string_view label, std::string_view message) {
  const Output err(stderr);
  err.Write(err.style()(color, label) + " " + Indented(message, "  ").substr(2));
}

// Byte by byte, so that the next question gets the next line. Empty at the end of input or on `stop`.
std::optional<std::string> ReadAnswer(const std::stop_token& stop) {
  constexpr std::size_t kLongest = 256;
  std::string line;
  while (line.size() < kLongest) {
    if (stop.stop_requested()) return std::nullopt;
    pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    if (poll(&input, 1, 100) <= 0) continue;
    char byte = 0;
    if (read(STDIN_FILENO, &byte, 1) != 1) return line.empty() ? std::nullopt : std::optional(line);
    if (byte == '\n') break;
    line += byte;
  }
  return line;
}

sem_t interrupted;

}  // namespace

std::string Printable(std::string_view text) { return Escape(text, false); }

std::string Indented(std::string_view text, std::string_view indent) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  const std::vector<std::string> lines = absl::StrSplit(std::string(text), '\n');
  std::string out;
  for (const std::string& line : lines) out += fmt::format("{}{}\n", indent, Escape(line, true));
  return out;
}

std::string Style::operator()(Color color, std::string_view text) const {
  if (!colored || color == Color::kNone) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(color), text);
}

void Table::Add(std::vector<std::string> row) {
  widths_.resize(std::max(widths_.size(), row.size()));
  for (std::size_t i = 0; i < row.size(); ++i) {
    row[i] = Printable(row[i]);
    if (i + 1 < row.size() || row.size() == widths_.size()) widths_[i] = std::max(widths_[i], Width(row[i]));
  }
  rows_.push_back(std::move(row));
}

std::string Table::Take() {
  std::string out;
  for (const std::vector<std::string>& row : std::exchange(rows_, {})) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += row[i] + std::string(i + 1 < row.size() ? widths_[i] - Width(row[i]) + 3 : 0, ' ');
    out += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return out;
}

absl::StatusOr<nlohmann::ordered_json> ToDocument(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  std::string text;
  const auto status = google::protobuf::util::MessageToJsonString(message, &text, options);
  if (!status.ok()) return absl::InternalError(status.ToString());
  return absl::StatusOr<nlohmann::ordered_json>(absl::in_place, nlohmann::ordered_json::parse(text));
}

std::string Serialize(const nlohmann::ordered_json& document, std::string_view format) {
  if (format != "yaml") return document.dump(2, ' ', /*ensure_ascii=*/true) + "\n";
  std::string yaml;
  AppendYaml(document, "", yaml);
  return yaml;
}

absl::StatusOr<std::string> Serialize(const google::protobuf::Message& message, std::string_view format) {
  const absl::StatusOr<nlohmann::ordered_json> document = ToDocument(message);
  if (!document.ok()) return document.status();
  return Serialize(*document, format);
}

Output::Output(std::FILE* file) : file_(file) {
  live_ = isatty(fileno(file)) == 1 && GetEnv("TERM") != "dumb";
  style_.colored = live_ && GetEnv("NO_COLOR").empty();
}

bool Output::Write(std::string_view text) const {
  return std::fwrite(text.data(), 1, text.size(), file_) == text.size() && std::fflush(file_) == 0;
}

absl::Status Print(std::string_view text) {
  if (Output(stdout).Write(text)) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write to standard output");
}

absl::Status Print(const google::protobuf::Message& message, std::string_view format) {
  const absl::StatusOr<std::string> text = Serialize(message, format);
  return text.ok() ? Print(*text) : text.status();
}

void Warn(std::string_view message) { Report(Color::kYellow, "Warning:", message); }

void ReportError(std::string_view message) { Report(Color::kRed, "Error:", message); }

bool Ask(std::string_view question, const std::stop_token& stop) {
  const Output err(stderr);
  err.Write(fmt::format("{} [y/N] ", Printable(question)));
  const std::optional<std::string> line = ReadAnswer(stop);
  if (!line || isatty(STDIN_FILENO) != 1) err.Write("\n");
  const std::string answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.value_or("")));
  if (answer == "y" || answer == "yes") return true;
  err.Write(line || stop.stop_requested() ? "Nothing was changed.\n"
                                          : "No answer, so nothing was changed. --yes skips the question.\n");
  return false;
}

std::stop_token CatchInterrupts() {
  static const std::stop_token token = [] {
    std::stop_source source;
    sem_init(&interrupted, 0, 0);
    // A signal handler may post a semaphore, but not run stop callbacks.
    std::thread([source]() mutable {
      while (sem_wait(&interrupted) != 0) {
      }
      source.request_stop();
    }).detach();
    struct sigaction action = {};
    action.sa_handler = [](int) { sem_post(&interrupted); };
    action.sa_flags = SA_RESTART | SA_RESETHAND;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    return source.get_token();
  }();
  return token;
}

}  // namespace belay::cli
