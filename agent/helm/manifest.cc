#include "agent/helm/manifest.h"

#include <cstring>

#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/helm/yaml.h"

namespace belay::helm {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kSeparator = "---";
constexpr std::array<std::string_view, 4> kOtherLineBreaks = {"\r", "\u0085", "\u2028", "\u2029"};
// Of an object's apiVersion, kind, namespace and name together.
constexpr std::size_t kMaxIdentityBytes = 1024;

// An object in a document.
struct Item {
  const YamlNode* node = nullptr;
  std::string_view api_version;
  std::string_view kind;
  ManifestObject object;
  const ApiChange* change = nullptr;  // For RewriteApis. Null leaves the item as it is.
};

// Calls `visit` for each text that SplitManifest returns, until it fails.
absl::Status ForEachText(std::string_view manifest,
                         const std::function<absl::Status(std::string_view)>& visit) {
  const char* begin = manifest.begin();
  bool has_content = false;
  for (std::string_view rest = manifest; !rest.empty();) {
    // Within a document, only the next separator matters.
    if (has_content && !rest.starts_with(kSeparator)) {
      const auto* next =
          static_cast<const char*>(memmem(rest.data(), rest.size(), "\n---", kSeparator.size() + 1));
      if (next == nullptr) break;
      rest = {next + 1, rest.end()};
    }
    std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    rest.remove_prefix(line.size());
    if (!has_content && line.starts_with(kByteOrderMark)) {
      line.remove_prefix(kByteOrderMark.size());
      begin = line.begin();
    }
    const bool separates = line.starts_with(kSeparator);
    const std::size_t indent = line.find_first_not_of(" \t\r\n", separates ? kSeparator.size() : 0);
    const std::string_view words = line.substr(std::min(indent, line.size()));
    if (separates) {
      if (has_content) BELAY_RETURN_IF_ERROR(visit({begin, line.begin()}));
      begin = words.begin();
      has_content = false;
    }
    has_content = has_content || (!words.empty() && !words.starts_with('#') && !words.starts_with("%YAML"));
  }
  return has_content ? visit({begin, manifest.end()}) : absl::OkStatus();
}

ManifestObject Describe(const YamlDocument& document, const Item& item, std::string_view default_ns) {
  const YamlNode& metadata = document.Find(*item.node, "metadata");
  const std::size_t slash = item.api_version.find('/');
  const bool core = slash == std::string_view::npos;
  ManifestObject object{.ref = {.group = std::string(core ? "" : item.api_version.substr(0, slash)),
                                .kind = std::string(item.kind),
                                .name = std::string(document.Text(document.Find(metadata, "name")))},
                        .version = std::string(core ? item.api_version : item.api_version.substr(slash + 1))};
  if (!IsBuiltInClusterScoped(object.ref.group_kind())) {
    const std::string_view ns = document.Text(document.Find(metadata, "namespace"));
    object.ref.ns = ns.empty() ? default_ns : ns;
  }
  // An upgrade's prune honours only this exact spelling.
  object.keep = document.Text(document.Find(document.Find(metadata, "annotations"),
                                            "helm.sh/resource-policy")) == "keep";
  const YamlNode& claims = document.Find(document.Find(*item.node, "spec"), "volumeClaimTemplates");
  object.has_claim_templates =
      !IsCrd(object.ref) && claims.type == YamlNode::Type::kSequence && claims.child != 0;
  return object;
}

// Kubernetes takes anything with `items` for a list. An item of a SecretList that states no type is a Secret.
void Flatten(const YamlDocument& document, const YamlNode& node, const Item& list, std::vector<Item>& items) {
  if (items.size() > kMaxObjects) return;
  Item item{&node, document.Text(document.Find(node, "apiVersion")),
            document.Text(document.Find(node, "kind"))};
  if (node.type == YamlNode::Type::kMapping && item.kind.empty() && item.api_version.empty()) {
    constexpr std::string_view kSuffix = "List";
    item.api_version = list.api_version;
    item.kind = list.kind.substr(0, list.kind.size() - (list.kind.ends_with(kSuffix) ? kSuffix.size() : 0));
  }
  const YamlNode& elements = document.Find(node, "items");
  if (elements.type == YamlNode::Type::kSequence) {
    document.ForEachElement(elements,
                            [&](const YamlNode& element) { Flatten(document, element, item, items); });
  } else if (!item.kind.empty()) {
    items.push_back(item);
  }
}

bool MayHaveAnotherKey(std::string_view tail) {
  if (std::ranges::any_of(kOtherLineBreaks, [&](std::string_view b) { return tail.find(b) != tail.npos; }))
    return true;
  for (std::size_t end = tail.find('\n'); end < tail.size() - 1; end = tail.find('\n', end + 1)) {
    const char first = tail[end + 1];
    if (first != ' ' && first != '\n' && first != '#' && !tail.substr(end + 1).starts_with("status:\n"))
      return true;
  }
  return false;
}

// The lines before `spec:`, if `document` looks like a CRD in block style and no key but `status` follows.
// Where those lines parse on their own, they have the keys and values that the whole has, less these two.
std::optional<std::string_view> CrdHead(std::string_view document) {
  const std::size_t spec = document.find("\nspec:\n");
  if (spec == std::string_view::npos) return std::nullopt;
  const std::string_view head = document.substr(0, spec + 1);
  if (head.find("CustomResourceDefinition") == std::string_view::npos ||
      MayHaveAnotherKey(document.substr(spec + 1))) {
    return std::nullopt;
  }
  return head;
}

// Schemas are most of a large chart, and libyaml is slow.
absl::StatusOr<YamlDocument> ParseDocument(std::string_view text, YamlBudget& budget, Schemas schemas) {
  if (const auto head = schemas == Schemas::kSkip ? CrdHead(text) : std::nullopt) {
    YamlBudget tried = budget;
    absl::StatusOr<YamlDocument> crd = YamlDocument::Parse(*head, tried);
    const auto field = [&](std::string_view key) { return crd->Text(crd->Find(crd->root(), key)); };
    if (crd.ok() && field("kind") == "CustomResourceDefinition" &&
        field("apiVersion").starts_with("apiextensions.k8s.io/")) {
      budget = tried;
      return crd;
    }
  }
  return YamlDocument::Parse(text, budget);
}

using DocumentVisitor = std::function<void(std::string_view text, const YamlDocument&, std::vector<Item>&)>;

absl::Status ForEachDocument(std::string_view manifest, std::string_view default_ns, YamlBudget& budget,
                             const DocumentVisitor& visit, Schemas schemas = Schemas::kCheck) {
  std::size_t number = 0;
  return ForEachText(manifest, [&](std::string_view text) {
    if (++number > kMaxObjects * 2) return budget.Exceed(kMaxObjects * 2, "documents");
    const absl::StatusOr<YamlDocument> document = ParseDocument(text, budget, schemas);
    if (!document.ok()) return WithContext(document.status(), fmt::format("document {}", number));
    std::vector<Item> items;
    Flatten(*document, document->root(), {}, items);
    budget.objects += items.size();
    if (budget.objects > kMaxObjects) return budget.Exceed(kMaxObjects, "objects");
    for (Item& item : items) {
      item.object = Describe(*document, item, default_ns);
      const ObjectRef& ref = item.object.ref;
      if (item.api_version.size() + ref.kind.size() + ref.ns.size() + ref.name.size() > kMaxIdentityBytes) {
        return budget.Exceed(kMaxIdentityBytes, "bytes in one object's type and name");
      }
    }
    visit(text, *document, items);
    return absl::OkStatus();
  });
}

json ItemToJson(const YamlDocument& document, const Item& item) {
  json object = document.ToJson(*item.node);
  object["kind"] = item.kind;
  if (!item.api_version.empty()) object["apiVersion"] = item.api_version;
  return object;
}

// Nothing when some change has no place of its own in `text`.
std::optional<std::string> RewriteInPlace(std::string_view text, const YamlDocument& document,
                                          const std::vector<Item>& items) {
  std::string result;
  const char* copied = text.begin();
  for (const Item& item : items) {
    if (item.change == nullptr) continue;
    const auto spelling = document.Spelling(document.Find(*item.node, "apiVersion"));
    if (item.change->to.empty() || !spelling || spelling->begin() < copied) return std::nullopt;
    result.append(copied, spelling->begin()).append(item.change->to);
    copied = spelling->end();
  }
  return result.append(copied, text.end());
}

std::string RewriteAsJson(const YamlDocument& document, const std::vector<Item>& items) {
  std::string result;
  for (const Item& item : items) {
    if (item.change != nullptr && item.change->to.empty()) continue;
    json object = ItemToJson(document, item);
    if (item.change != nullptr) object["apiVersion"] = item.change->to;
    result += fmt::format("{}{}\n", result.empty() ? "" : "---\n", ToYamlText(object));
  }
  return result;
}

// Such a text needs no quoting, wherever it stands.
bool IsApiVersion(std::string_view text) {
  return text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-/") == std::string_view::npos;
}

}  // namespace

absl::StatusOr<std::vector<ManifestObject>> IndexObjects(std::string_view manifest,
                                                         std::string_view default_ns, YamlBudget& budget,
                                                         Schemas schemas) {
  std::vector<ManifestObject> objects;
  const auto collect = [&](std::string_view, const YamlDocument&, std::vector<Item>& items) {
    for (Item& item : items) objects.push_back(std::move(item.object));
  };
  BELAY_RETURN_IF_ERROR(ForEachDocument(manifest, default_ns, budget, collect, schemas));
  objects.shrink_to_fit();
  return objects;
}

absl::StatusOr<std::vector<ManifestObject>> IndexManifest(std::string_view manifest,
                                                          std::string_view default_ns) {
  YamlBudget budget;
  BELAY_ASSIGN_OR_RETURN(auto objects, IndexObjects(manifest, default_ns, budget));
  std::erase_if(objects, IsUnnamed);
  return objects;
}

absl::Status MeasureYaml(std::string_view yaml, YamlBudget& budget,
                         const std::function<void(std::string_view)>& visit) {
  std::string converted;
  if (yaml.starts_with("\xff\xfe") || yaml.starts_with("\xfe\xff"))
    yaml = converted = ToUtf8(std::string(yaml));
  std::size_t documents = 0;
  return ForEachText(yaml, [&](std::string_view text) {
    if (++documents > kMaxObjects * 2) return budget.Exceed(kMaxObjects * 2, "documents");
    const absl::StatusOr<YamlDocument> document = YamlDocument::Parse(text, budget);
    if (document.ok() && visit) document->ForEachValue(document->root(), visit);
    return budget.exceeded ? document.status() : absl::OkStatus();
  });
}

std::vector<std::string_view> SplitManifest(std::string_view manifest) {
  std::vector<std::string_view> texts;
  ForEachText(manifest, [&](std::string_view text) {
    texts.push_back(text);
    return absl::OkStatus();
  }).IgnoreError();
  return texts;
}

absl::StatusOr<std::string> RewriteApis(std::string_view manifest, std::string_view default_ns,
                                        const std::vector<ApiChange>& changes) {
  if (!std::ranges::all_of(changes, IsApiVersion, &ApiChange::to))
    return InvalidArgument("an apiVersion has only lower-case letters, digits, '.', '-' and '/'");
  std::string result;
  const char* copied = manifest.begin();
  std::vector<bool> used(changes.size());
  const auto rewrite = [&](std::string_view text, const YamlDocument& document, std::vector<Item>& items) {
    for (Item& item : items) {
      for (std::size_t c = 0; c < changes.size(); ++c) {
        if (!SameObject(changes[c].ref, item.object.ref)) continue;
        item.change = &changes[c];
        used[c] = true;
      }
    }
    const auto in_place = RewriteInPlace(text, document, items);
    result.append(copied, text.begin());
    // The text may have begun on its separator's line.
    if (!in_place && !result.empty() && !result.ends_with('\n')) result += '\n';
    result += in_place ? *in_place : RewriteAsJson(document, items);
    copied = text.end();
  };
  YamlBudget budget;
  BELAY_RETURN_IF_ERROR(ForEachDocument(manifest, default_ns, budget, rewrite));
  for (std::size_t c = 0; c < changes.size(); ++c) {
    if (!used[c]) return NotFound("the manifest has no {}", changes[c].ref);
  }
  result.append(copied, manifest.end());
  return result;
}

absl::StatusOr<std::vector<json>> DocumentToJson(std::string_view yaml) {
  std::vector<json> objects;
  const auto collect = [&](std::string_view, const YamlDocument& document, std::vector<Item>& items) {
    for (const Item& item : items) objects.push_back(ItemToJson(document, item));
  };
  YamlBudget budget;
  BELAY_RETURN_IF_ERROR(ForEachDocument(yaml, "", budget, collect));
  return objects;
}

}  // namespace belay::helm
