// Builds a YamlDocument from libyaml's events. An alias is charged in full, but never expanded.
#include <yaml.h>

#include <new>

#include "agent/base/status.h"
#include "agent/helm/manifest.h"
#include "agent/helm/yaml.h"

namespace belay::helm {
namespace {

using NodeType = YamlNode::Type;

std::string_view View(const yaml_char_t* text) {
  return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

class Parser {
 public:
  explicit Parser(std::string_view source) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_encoding(&parser_, YAML_UTF8_ENCODING);
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(source.data()),
                                 source.size());
  }
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  ~Parser() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  // Valid until the next call. Null after an error.
  const yaml_event_t* Next() {
    yaml_event_delete(&event_);
    return yaml_parser_parse(&parser_, &event_) == 0 ? nullptr : &event_;
  }

  // libyaml's messages are constants, so they quote nothing.
  absl::Status Error() const {
    const char* problem = parser_.problem == nullptr ? "out of memory" : parser_.problem;
    if (parser_.error == YAML_READER_ERROR)
      return InvalidArgument("not valid YAML at byte {}: {}", parser_.problem_offset, problem);
    return InvalidArgument("not valid YAML at line {}: {}{}{}", parser_.problem_mark.line + 1, problem,
                           parser_.context == nullptr ? "" : " ",
                           parser_.context == nullptr ? "" : parser_.context);
  }

  // Reads tokens, so Next cannot follow it.
  bool StartsWithDirective() {
    yaml_token_type_t type = YAML_STREAM_START_TOKEN;
    while (type == YAML_STREAM_START_TOKEN) {
      yaml_token_t token;
      if (yaml_parser_scan(&parser_, &token) == 0) return false;
      type = token.type;
      yaml_token_delete(&token);
    }
    return type == YAML_TAG_DIRECTIVE_TOKEN || type == YAML_VERSION_DIRECTIVE_TOKEN;
  }

 private:
  yaml_parser_t parser_{};
  yaml_event_t event_{};
};

bool IsNull(std::string_view text) {
  return text.empty() || text == "~" || text == "null" || text == "Null" || text == "NULL";
}

}  // namespace

absl::Status YamlBudget::Exceed(std::size_t limit, std::string_view unit) {
  exceeded = true;
  return InvalidArgument("the YAML has more than {} {}", limit, unit);
}

class YamlDocument::Builder {
 public:
  Builder(YamlDocument& document, YamlBudget& budget) : document_(document), budget_(budget) {}

  absl::Status Add(const yaml_event_t& event) {
    switch (event.type) {
      case YAML_SCALAR_EVENT:
        AddScalar(event);
        break;
      case YAML_SEQUENCE_START_EVENT:
        Open({.type = NodeType::kSequence}, View(event.data.sequence_start.anchor));
        break;
      case YAML_MAPPING_START_EVENT:
        Open({.type = NodeType::kMapping}, View(event.data.mapping_start.anchor));
        break;
      case YAML_SEQUENCE_END_EVENT:
      case YAML_MAPPING_END_EVENT:
        Close();
        break;
      case YAML_ALIAS_EVENT:
        BELAY_RETURN_IF_ERROR(AddAlias(event));
        break;
      default:
        break;
    }
    if (deepest_ > kMaxYamlDepth) return budget_.Exceed(kMaxYamlDepth, "levels of nesting");
    if (budget_.nodes > budget_.max_nodes)
      return budget_.Exceed(budget_.max_nodes, "nodes, with aliases expanded");
    if (budget_.bytes > budget_.max_bytes)
      return budget_.Exceed(budget_.max_bytes, "bytes, with aliases expanded");
    if (budget_.aliases > kMaxYamlAliases) return budget_.Exceed(kMaxYamlAliases, "aliases");
    if (anchors_.size() > kMaxYamlAliases) return budget_.Exceed(kMaxYamlAliases, "anchors");
    return absl::OkStatus();
  }

 private:
  // A node with what it expands to.
  struct Extent {
    std::uint32_t index = 0;
    std::size_t nodes = 0;
    std::size_t bytes = 0;
    std::size_t height = 1;
  };
  struct OpenNode {
    Extent extent;  // Until Close, its nodes and bytes are the budget's at the start.
    std::string anchor;
    std::uint32_t last_child = 0;
  };

  void Open(YamlNode node, std::string_view anchor) {
    auto& nodes = document_.nodes_;
    const auto index = static_cast<std::uint32_t>(nodes.size());
    node.shared = !anchor.empty();
    if (!open_.empty()) {
      OpenNode& parent = open_.back();
      node.shared = node.shared || nodes[parent.extent.index].shared;
      (parent.last_child == 0 ? nodes[parent.extent.index].child : nodes[parent.last_child].sibling) = index;
      parent.last_child = index;
    }
    nodes.push_back(node);
    open_.push_back({{index, budget_.nodes, budget_.bytes}, std::string(anchor)});
    // An anchor is known only once its node is whole, which rules out cycles.
    if (!anchor.empty()) anchors_.erase(open_.back().anchor);
    ++budget_.nodes;
    deepest_ = std::max(deepest_, open_.size());
  }

  void Close() {
    Extent extent = open_.back().extent;
    extent.nodes = budget_.nodes - extent.nodes;
    extent.bytes = budget_.bytes - extent.bytes;
    if (!open_.back().anchor.empty()) anchors_[open_.back().anchor] = extent;
    open_.pop_back();
    deepest_ = std::max(deepest_, open_.size() + extent.height);
    if (!open_.empty()) open_.back().extent.height = std::max(open_.back().extent.height, extent.height + 1);
  }

  void AddScalar(const yaml_event_t& event) {
    const auto& scalar = event.data.scalar;
    const std::string_view text(reinterpret_cast<const char*>(scalar.value), scalar.length);
    const std::string_view tag = View(scalar.tag);
    const bool typed = tag.empty() ? scalar.style == YAML_PLAIN_SCALAR_STYLE
                                   : tag == YAML_INT_TAG || tag == YAML_FLOAT_TAG || tag == YAML_BOOL_TAG ||
                                         tag == YAML_NULL_TAG;
    Open({.type = typed && IsNull(text) ? NodeType::kNull : NodeType::kScalar,
          .typed = typed,
          .binary = tag == "tag:yaml.org,2002:binary",
          .text_begin = static_cast<std::uint32_t>(document_.texts_.size()),
          .text_size = static_cast<std::uint32_t>(text.size()),
          .position = static_cast<std::uint32_t>(event.start_mark.index)},
         View(scalar.anchor));
    document_.texts_ += text;
    budget_.bytes += text.size();
    Close();
  }

  absl::Status AddAlias(const yaml_event_t& event) {
    const auto anchor = anchors_.find(View(event.data.alias.anchor));
    if (anchor == anchors_.end()) {
      return InvalidArgument("not valid YAML at line {}: an alias names no anchor, or one that contains it",
                             event.start_mark.line + 1);
    }
    const Extent target = anchor->second;
    Open({.type = NodeType::kAlias, .child = target.index}, "");
    open_.back().extent.height = target.height;
    ++budget_.aliases;
    budget_.nodes += target.nodes - 1;
    budget_.bytes += target.bytes;
    Close();
    return absl::OkStatus();
  }

  YamlDocument& document_;
  YamlBudget& budget_;
  std::vector<OpenNode> open_;
  std::map<std::string, Extent, std::less<>> anchors_;
  std::size_t deepest_ = 0;
};

absl::StatusOr<YamlDocument> YamlDocument::Parse(std::string_view source, YamlBudget& budget) {
  if (source.size() > kMaxYamlBytes) return budget.Exceed(kMaxYamlBytes, "bytes");
  // libyaml takes quadratic time over %TAG directives, before its first event. Kubernetes accepts none
  // either.
  if (source.find("%TAG") != std::string_view::npos && Parser(source).StartsWithDirective())
    return InvalidArgument("not valid YAML for Kubernetes: it has a directive");
  YamlDocument document;
  document.source_ = source;
  Builder builder(document, budget);
  Parser parser(source);
  while (true) {
    const yaml_event_t* event = parser.Next();
    if (event == nullptr) return parser.Error();
    if (event->type == YAML_DOCUMENT_END_EVENT || event->type == YAML_STREAM_END_EVENT) break;
    BELAY_RETURN_IF_ERROR(builder.Add(*event));
  }
  if (document.nodes_.empty()) document.nodes_.emplace_back();
  return document;
}

}  // namespace belay::helm
