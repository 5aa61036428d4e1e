#include "agent/kube/list.h"

#include <simdjson.h>

#include "agent/base/status.h"

namespace belay::kube {
namespace {

struct Page {
  std::string body;
  std::vector<std::string_view> items;  // Parts of `body`.
  json metadata;
};

// False unless the body is a list. Items are skipped over, not parsed.
bool Split(Page& page) {
  namespace ondemand = simdjson::ondemand;
  page.body.reserve(page.body.size() + simdjson::SIMDJSON_PADDING);
  ondemand::parser parser;
  bool has_items = false;
  try {
    ondemand::document document = parser.iterate(page.body.data(), page.body.size(), page.body.capacity());
    for (ondemand::field field : document.get_object()) {
      if (field.key() == "metadata") {
        page.metadata = ParseJson(field.value().get_object().value().raw_json().value()).value_or(json());
      } else if (field.key() == "items") {
        has_items = true;
        if (field.value().type() == ondemand::json_type::null) continue;
        for (ondemand::object item : field.value().get_array()) {
          // The raw text can run on to the next token.
          const std::string_view text = item.raw_json().value();
          page.items.push_back(text.substr(0, text.rfind('}') + 1));
        }
      }
    }
  } catch (const simdjson::simdjson_error&) {
    return false;
  }
  return has_items;
}

absl::Status ReadPage(const Client& client, const Target& target, const ListOptions& options,
                      const std::string& token, Page& page) {
  BELAY_ASSIGN_OR_RETURN(Request request, CollectionRequest(target, options, false));
  request.query.emplace_back("limit", std::to_string(options.page_size));
  request.query.emplace_back("continue", token);
  if (options.from_cache && token.empty()) request.query.emplace_back("resourceVersion", "0");
  BELAY_ASSIGN_OR_RETURN(page.body, client.Send(request));
  if (!Split(page) || (!token.empty() && Text(page.metadata, "/continue") == token))
    return Unavailable("the answer from {}{} is not a valid list", client.server(), request.path);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Request> CollectionRequest(const Target& target, const ListOptions& options, bool watch) {
  Request request;
  BELAY_ASSIGN_OR_RETURN(request.path, PathOf(target.Named("").Sub("")));
  std::string fields = options.field_selector;
  if (!target.name.empty()) fields += (fields.empty() ? "" : ",") + NameSelector(target.name);
  request.query = {
      {"labelSelector", options.label_selector}, {"fieldSelector", fields}, {"watch", watch ? "true" : ""}};
  if (options.metadata_only) {
    request.accept =
        fmt::format("application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json",
                    watch ? "" : "List");
  }
  return request;
}

absl::StatusOr<std::string> List(const Client& client, const Target& target, const ListOptions& options,
                                 const std::function<void(std::string_view)>& on_item) {
  for (std::string token;;) {
    Page page;
    BELAY_RETURN_IF_ERROR(ReadPage(client, target, options, token, page));
    for (const std::string_view item : page.items) on_item(item);
    token = Text(page.metadata, "/continue");
    if (token.empty()) return Text(page.metadata, "/resourceVersion");
  }
}

absl::StatusOr<std::vector<json>> ListAll(const Client& client, const Target& target,
                                          const ListOptions& options, std::string* resource_version) {
  std::vector<json> items;
  absl::Status parsed;
  const auto keep = [&](std::string_view text) {
    absl::StatusOr<json> item = ParseJson(text);
    parsed.Update(item.status());
    if (!item.ok()) return;
    if (options.slim) options.slim(*item);
    items.push_back(*std::move(item));
  };
  BELAY_ASSIGN_OR_RETURN(const std::string version, List(client, target, options, keep));
  BELAY_RETURN_IF_ERROR(WithContext(parsed, "an item of " + target.plural));
  if (resource_version != nullptr) *resource_version = version;
  return items;
}

absl::StatusOr<std::int64_t> Count(const Client& client, const Target& target) {
  ListOptions paging{.metadata_only = true, .page_size = 1};
  std::int64_t count = 0;
  for (std::string token;; paging.page_size = ListOptions().page_size) {
    Page page;
    BELAY_RETURN_IF_ERROR(ReadPage(client, target, paging, token, page));
    count += std::ssize(page.items);
    token = Text(page.metadata, "/continue");
    const std::int64_t remaining = Number(page.metadata, "/remainingItemCount");
    if (token.empty() || remaining > 0) return count + remaining;
  }
}

}  // namespace belay::kube
