#include "agent/kube/target.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include "agent/base/status.h"

namespace belay::kube {

Target TargetFor(const Resource& resource, const ObjectRef& ref) {
  return {resource.group, resource.version, resource.plural, resource.namespaced ? ref.ns : "", ref.name, ""};
}

absl::StatusOr<std::string> PathOf(const Target& target) {
  std::vector<std::string_view> segments = {target.group.empty() ? "api" : "apis"};
  if (!target.group.empty()) segments.emplace_back(target.group);
  segments.emplace_back(target.version);
  if (!target.ns.empty()) segments.insert(segments.end(), {"namespaces", target.ns});
  segments.emplace_back(target.plural);
  if (!target.name.empty() || !target.subresource.empty()) segments.emplace_back(target.name);
  if (!target.subresource.empty()) segments.emplace_back(target.subresource);

  std::string path;
  for (const std::string_view segment : segments) {
    if (segment.empty() || segment == "." || segment == ".." ||
        segment.find_first_of("/%") != std::string_view::npos) {
      return InvalidArgument("\"{}\" cannot be a name in the Kubernetes API", segment);
    }
    path += "/" + EscapeUrl(segment);
  }
  return path;
}

std::string EncodeQuery(const Query& query) {
  std::string text;
  for (const auto& [key, value] : query) {
    if (!value.empty())
      text += fmt::format("{}{}={}", text.empty() ? '?' : '&', EscapeUrl(key), EscapeUrl(value));
  }
  return text;
}

std::string EscapeUrl(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    const bool plain = absl::ascii_isalnum(byte) || byte == '-' || byte == '.' || byte == '_' || byte == '~';
    escaped += plain ? std::string(1, byte) : fmt::format("%{:02X}", static_cast<unsigned char>(byte));
  }
  return escaped;
}

std::string NameSelector(std::string_view name) {
  return "metadata.name=" +
         absl::StrReplaceAll(std::string(name), {{"\\", "\\\\"}, {",", "\\,"}, {"=", "\\="}});
}

}  // namespace belay::kube
