#include "adapters/fleet/release_name.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <openssl/evp.h>

#include <array>

namespace belay::adapters::fleet {
namespace {

constexpr std::size_t kLongest = 53;
constexpr std::size_t kKeptOfLong = 47;

std::string Md5Digits(const std::string& text, std::size_t count) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  EVP_Digest(text.data(), text.size(), digest.data(), nullptr, EVP_md5(), nullptr);
  return absl::BytesToHexString(std::string(digest.begin(), digest.end())).substr(0, count);
}

}  // namespace

// Kubernetes has checked the name, so it has only lower-case letters, digits, dashes and dots.
std::string ReleaseName(const std::string& bundle_deployment) {
  std::string name = bundle_deployment;
  if (name.find('.') != std::string::npos) name += "-" + Md5Digits(name, 8);
  name = absl::StrJoin(absl::StrSplit(name, absl::ByAnyChar(".-"), absl::SkipEmpty()), "-");
  if (name.size() <= kLongest) return name;
  return name.substr(0, kKeptOfLong) + (name[kKeptOfLong - 1] == '-' ? "" : "-") + Md5Digits(name, 5);
}

}  // namespace belay::adapters::fleet
