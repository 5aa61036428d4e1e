#include "agent/kube/proxy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <arpa/inet.h>

#include <bitset>

#include "agent/base/files.h"

namespace belay::kube {
namespace {

// An IPv4 address takes its place among those of IPv6.
using Address = std::bitset<128>;

std::optional<Address> ParseAddress(const std::string& text) {
  std::array<unsigned char, 16> bytes{};
  const std::string as_v6 = text.find(':') == std::string::npos ? "::ffff:" + text : text;
  if (inet_pton(AF_INET6, as_v6.c_str(), bytes.data()) != 1 ||
      (as_v6 != text && std::ranges::count(text, '.') != 3))
    return std::nullopt;
  Address address;
  for (const unsigned char byte : bytes) address = address << 8 | Address(byte);
  return address;
}

bool IsInRange(const Address& address, const std::string& cidr) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(cidr, '/');
  const std::optional<Address> start = ParseAddress(parts.first);
  const std::size_t width = parts.first.find(':') == std::string::npos ? 32 : 128;
  std::size_t bits = 0;
  return start && absl::SimpleAtoi(parts.second, &bits) && bits <= width &&
         ((address ^ *start) >> (width - bits)).none();
}

std::string WithoutBrackets(std::string_view host) {
  return std::string(host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host);
}

bool Spares(std::string entry, const std::string& host, std::string_view port) {
  const std::optional<Address> address = ParseAddress(host);
  if (entry == "*") return true;
  if (entry.find('/') != std::string::npos) return address && IsInRange(*address, entry);
  if (const std::size_t colon = entry.rfind(':'); colon != std::string::npos && !ParseAddress(entry)) {
    if (colon + 1 < entry.size() && entry.substr(colon + 1) != port) return false;
    entry = WithoutBrackets(entry.substr(0, colon));
  }
  if (address || ParseAddress(entry)) return address == ParseAddress(entry);
  if (entry.starts_with("*.")) entry.erase(0, 1);
  return !entry.empty() &&
         (entry.starts_with('.') ? host.ends_with(entry) : host == entry || host.ends_with("." + entry));
}

std::string EitherCase(const std::string& name) {
  const std::string upper = GetEnv(name.c_str());
  return upper.empty() ? GetEnv(absl::AsciiStrToLower(name).c_str()) : upper;
}

}  // namespace

std::string ProxyFor(std::string_view scheme, std::string_view host, std::string_view port) {
  std::string proxy = EitherCase(scheme == "https" ? "HTTPS_PROXY" : "HTTP_PROXY");
  if (proxy.empty()) return proxy;
  const std::string name = absl::AsciiStrToLower(WithoutBrackets(host));
  const std::string spared = "127.0.0.0/8,::1," + absl::AsciiStrToLower(EitherCase("NO_PROXY"));
  for (std::string& entry : std::vector<std::string>(absl::StrSplit(spared, ','))) {
    absl::StripAsciiWhitespace(&entry);
    if (name == "localhost" || Spares(entry, name, port)) return "";
  }
  return proxy.find("://") == std::string::npos ? "http://" + proxy : proxy;
}

}  // namespace belay::kube
