// Changes a record by replacing single values in its JSON.

#include "agent/base/json.h"
#include "agent/base/status.h"
#include "agent/helm/payload.h"
#include "agent/helm/record.h"

namespace belay::helm {
namespace {

// Replaces single values in a JSON text and copies the rest.
class Splicer {
 public:
  explicit Splicer(std::string_view text) : text_(text) {}

  // Call it at most once for a key.
  void Set(const JsonValue& object, std::string_view key, const json& value) {
    std::string text = DumpJson(value);
    if (const std::string_view old = object[key].raw; !old.empty()) {
      splices_.push_back({old, std::move(text)});
      return;
    }
    const std::string_view end = object.raw.substr(object.raw.size() - 1, 0);
    const bool first = object.children.empty() && std::ranges::none_of(splices_, [&](const Splice& other) {
                         return other.old.data() == end.data();
                       });
    splices_.push_back({end, fmt::format("{}\"{}\":{}", first ? "" : ",", key, text)});
  }

  std::string Finish() {
    std::ranges::stable_sort(splices_, {}, [](const Splice& splice) { return splice.old.begin(); });
    std::string result;
    const char* copied = text_.begin();
    for (const Splice& splice : splices_) {
      result.append(copied, splice.old.begin()).append(splice.text);
      copied = splice.old.end();
    }
    result.append(copied, text_.end());
    return result;
  }

 private:
  struct Splice {
    std::string_view old;
    std::string text;
  };

  std::string_view text_;
  std::vector<Splice> splices_;
};

void SetStatus(const JsonValue& info, HelmStatus status, std::string_view description, Splicer& splicer) {
  splicer.Set(info, "status", ToString(status));
  splicer.Set(info, "description", description);
  // Helm 3 writes no time as "", and Helm 4 reads that too.
  if (!IsUninstall(status) && !info["deleted"].text.empty()) splicer.Set(info, "deleted", "");
}

std::string UnixSeconds(Time time) { return std::to_string(time.time_since_epoch().count()); }

}  // namespace

absl::StatusOr<Secret> WithStatus(const Secret& secret, HelmStatus status, std::string_view description,
                                  Time now) {
  BELAY_ASSIGN_OR_RETURN(const JsonDocument document, OpenPayload(secret));
  Splicer splicer(document.text);
  SetStatus(document.root["info"], status, description, splicer);

  Secret edited = secret;
  edited.payload = Gzip(splicer.Finish());
  edited.labels["status"] = ToString(status);
  edited.labels["modifiedAt"] = UnixSeconds(now);
  return edited;
}

absl::StatusOr<Secret> WithManifest(const Secret& secret, std::string_view manifest) {
  BELAY_ASSIGN_OR_RETURN(const JsonDocument document, OpenPayload(secret));
  Splicer splicer(document.text);
  splicer.Set(document.root, "manifest", manifest);
  Secret edited = secret;
  edited.payload = Gzip(splicer.Finish());
  return edited;
}

absl::StatusOr<Secret> AsNewRevision(const Secret& secret, int revision, HelmStatus status,
                                     std::string_view description, Time now,
                                     std::optional<std::string_view> manifest) {
  if (revision < 1) return InvalidArgument("a revision is 1 or more");
  BELAY_ASSIGN_OR_RETURN(const JsonDocument document, OpenPayload(secret));
  const JsonValue& root = document.root;
  Splicer splicer(document.text);
  SetStatus(root["info"], status, description, splicer);
  splicer.Set(root["info"], "last_deployed", FormatTime(now));
  splicer.Set(root, "version", revision);
  if (manifest) splicer.Set(root, "manifest", *manifest);

  Secret copy = secret;
  copy.name = RecordName(root["name"].text, revision);
  copy.uid.clear();
  copy.resource_version.clear();
  copy.created = {};
  copy.payload = Gzip(splicer.Finish());
  copy.labels["status"] = ToString(status);
  copy.labels["version"] = std::to_string(revision);
  copy.labels["createdAt"] = UnixSeconds(now);
  copy.labels.erase("modifiedAt");
  return copy;
}

}  // namespace belay::helm
