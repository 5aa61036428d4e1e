// A real Watcher reads the input as a list and a stream of events.
#include "agent/kube/watch.h"

#include <absl/strings/str_split.h>

#include <future>

#include "agent/base/status.h"
#include "agent/kube/object.h"
#include "tests/fuzz/targets/targets.h"

namespace belay::fuzz {
namespace {

// Answers lists, and then a watch that comes in pieces and ends in an error.
kube::Client::Server ListAndWatch(std::string_view page, std::string_view stream) {
  return [page, stream](const kube::Request& request, auto, auto) mutable -> absl::StatusOr<std::string> {
    if (!request.on_data)
      return std::string(std::exchange(page, R"({"metadata": {"resourceVersion": "1"}, "items": []})"));
    constexpr std::size_t kPiece = 37;
    for (std::size_t at = 0; at < stream.size(); at += kPiece)
      BELAY_RETURN_IF_ERROR(request.on_data(stream.substr(at, kPiece)));
    return request.on_data("\nthe end\n");
  };
}

// The objects of the events before the first line that is not a sound event.
std::vector<nlohmann::json> ExpectedObjects(const std::string& stream) {
  std::vector<nlohmann::json> objects;
  for (const absl::string_view line : absl::StrSplit(stream, '\n', absl::SkipEmpty())) {
    const nlohmann::json event = ParseJson({line.data(), line.size()}).value_or(nlohmann::json());
    const std::string type = Text(event, "/type");
    if (type == "ERROR" || Text(event, "/object/metadata/resourceVersion").empty()) break;
    if (type == "ADDED" || type == "MODIFIED" || type == "DELETED") objects.push_back(event["object"]);
  }
  return objects;
}

// An item that went missing would pass for one that was deleted.
void CheckListed(std::string_view page, const std::vector<nlohmann::json>& items) {
  const auto list = ParseJson(page);
  const bool one_spelling =
      page.find('\\') == std::string_view::npos && page.find("items") == page.rfind("items");
  if (list.ok() && one_spelling) BELAY_REQUIRE(std::ranges::equal(items, At(*list, "/items")));
}

}  // namespace

bool FuzzWatch(std::string_view input) {
  const std::string_view page = input.substr(0, input.find('\n'));
  const std::string_view stream = input.substr(page.size());
  std::optional<std::vector<nlohmann::json>> listed;
  std::vector<nlohmann::json> seen;
  {
    std::promise<void> failed;
    const std::future<void> ended = failed.get_future();
    bool over = false;
    const auto on_list = [&](std::vector<nlohmann::json> items) {
      if (!over && !listed) listed = std::move(items);
    };
    const auto on_event = [&](kube::Change, nlohmann::json object) {
      kube::ToLiveObject(object, {"", "Secret"});
      if (!over) seen.push_back(std::move(object));
    };
    const auto end = [&](const auto&...) {
      if (!std::exchange(over, true)) failed.set_value();
    };
    // The first round ends with a bad list or with its watch.
    auto serve = [&, server = ListAndWatch(page, stream)](const kube::Request& request, auto timeout,
                                                          const auto& stop) mutable {
      absl::StatusOr<std::string> answer = server(request, timeout, stop);
      if (request.on_data) end();
      return answer;
    };
    const kube::Watcher watcher(kube::Client({}, serve), {"", "v1", "secrets"}, {}, {on_list, on_event, end});
    ended.wait();
  }
  if (!listed) return false;
  CheckListed(page, *listed);
  BELAY_REQUIRE(seen == ExpectedObjects(std::string(stream)));
  return !seen.empty();
}

}  // namespace belay::fuzz
