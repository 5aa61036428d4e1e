#include "agent/helm/payload.h"

#include <libdeflate.h>

#include <new>

#include "agent/base/status.h"
#include "agent/helm/record.h"
#include "agent/model/containers.h"

namespace belay::helm {
namespace {

using Type = JsonValue::Type;

constexpr std::string_view kGzipMagic = "\x1f\x8b\x08";
constexpr std::size_t kGzipSizeBytes = 4;
constexpr std::size_t kMaxDeflateRatio = 1032;
constexpr int kCompressionLevel = 9;

absl::Status TooLarge() {
  return InvalidArgument("the record inflates to more than {} MiB", kMaxInflatedBytes >> 20);
}

// A gzip stream ends with its inflated size.
std::size_t StatedSize(std::string_view gzip) {
  std::size_t size = 0;
  for (std::size_t i = 1; i <= std::min(kGzipSizeBytes, gzip.size()); ++i)
    size = size << 8 | static_cast<unsigned char>(gzip[gzip.size() - i]);
  return size;
}

// The buffer has just the stated size, so a lie cannot overrun it.
absl::StatusOr<std::string> Gunzip(std::string_view gzip) {
  const auto corrupt = [] { return InvalidArgument("the record's gzip data is corrupt or cut short"); };
  if (gzip.size() < kGzipSizeBytes) return corrupt();
  const std::size_t size = StatedSize(gzip);
  if (size > gzip.size() * kMaxDeflateRatio) return corrupt();
  if (size > kMaxInflatedBytes) return TooLarge();

  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  std::string text;
  text.reserve(size + kJsonPadding);
  text.resize(size);
  std::size_t consumed = 0;
  const libdeflate_result result = libdeflate_gzip_decompress_ex(decompressor.get(), gzip.data(), gzip.size(),
                                                                 text.data(), size, &consumed, nullptr);
  if (result != LIBDEFLATE_SUCCESS || consumed != gzip.size()) return corrupt();
  return text;
}

absl::StatusOr<std::string> Inflate(const Secret& secret) {
  if (secret.payload.empty()) {
    const std::string* kept = FindOrNull(secret.other_data, "release");
    if (kept == nullptr || kept->empty()) return InvalidArgument("the record is empty");
    return InvalidArgument("the record's data.release is not base64");
  }
  if (secret.payload.starts_with(kGzipMagic)) return Gunzip(secret.payload);
  if (secret.payload.size() > kMaxInflatedBytes) return TooLarge();
  return secret.payload;
}

// Helm skips a record with a field of the wrong type, so belay must not take one for good.
absl::Status CheckTypes(const JsonValue& parent, Type type, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    const Type found = parent[key].type;
    if (found != type && found != Type::kNull)
      return InvalidArgument("the record's field \"{}\" has the wrong type", key);
  }
  return absl::OkStatus();
}

absl::Status CheckShape(const JsonValue& root) {
  if (root["info"].type != Type::kObject) return InvalidArgument("the record has no info");
  BELAY_RETURN_IF_ERROR(CheckTypes(root, Type::kObject, {"chart", "config"}));
  BELAY_RETURN_IF_ERROR(CheckTypes(root, Type::kString, {"manifest"}));
  BELAY_RETURN_IF_ERROR(CheckTypes(root, Type::kArray, {"hooks"}));
  BELAY_RETURN_IF_ERROR(CheckTypes(root["info"], Type::kString,
                                   {"status", "description", "first_deployed", "last_deployed", "deleted"}));
  BELAY_RETURN_IF_ERROR(CheckTypes(root["chart"], Type::kObject, {"metadata"}));
  BELAY_RETURN_IF_ERROR(CheckTypes(root["chart"], Type::kArray, {"files"}));
  for (const JsonValue& hook : root["hooks"].children) {
    if (hook.type != Type::kObject) return InvalidArgument("a hook of the record is not an object");
    BELAY_RETURN_IF_ERROR(CheckTypes(hook, Type::kString, {"name", "manifest"}));
    BELAY_RETURN_IF_ERROR(CheckTypes(hook, Type::kArray, {"events", "delete_policies"}));
    BELAY_RETURN_IF_ERROR(CheckTypes(hook, Type::kNumber, {"weight"}));
  }
  return absl::OkStatus();
}

bool IsNamespaceName(std::string_view name) {
  constexpr std::size_t kLongest = 63;
  return !name.empty() && name.size() <= kLongest && name.front() != '-' && name.back() != '-' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

absl::Status Forged(std::string_view field) {
  return InvalidArgument("the record's {} differs from its Secret's", field);
}

}  // namespace

std::size_t InflatedSize(const Secret& secret) {
  return secret.payload.starts_with(kGzipMagic) ? StatedSize(secret.payload) : secret.payload.size();
}

absl::StatusOr<JsonDocument> OpenPayload(const Secret& secret) {
  if (secret.type != kSecretType) return InvalidArgument("the Secret's type is not {}", kSecretType);
  const std::optional<RecordId> id = ParseRecordName(secret.name);
  if (!id) return InvalidArgument("the Secret's name is not that of a Helm record");
  BELAY_ASSIGN_OR_RETURN(std::string text, Inflate(secret));
  BELAY_ASSIGN_OR_RETURN(
      JsonDocument document,
      ParseJson(std::move(text), {"info", "chart", "metadata", "annotations", "dependencies", "files",
                                  "hooks", "events", "delete_policies", "last_run"}));
  const JsonValue& root = document.root;
  BELAY_RETURN_IF_ERROR(CheckShape(root));
  if (root["name"].text != id->name) return Forged("name");
  if (!IsNamespaceName(root["namespace"].text)) return InvalidArgument("the record's namespace is not valid");
  if (root["version"].raw != std::to_string(id->revision)) return Forged("revision");
  return document;
}

std::string Gzip(std::string_view text) {
  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(kCompressionLevel), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  const std::size_t bound = libdeflate_gzip_compress_bound(compressor.get(), text.size());
  // Pages that are never written cost nothing.
  const auto buffer = std::make_unique_for_overwrite<char[]>(bound);
  return {buffer.get(),
          libdeflate_gzip_compress(compressor.get(), text.data(), text.size(), buffer.get(), bound)};
}

}  // namespace belay::helm
