// Inflates gzip or zlib data piece by piece, so that what it inflates to is never held whole.
#pragma once

#include <absl/status/statusor.h>
#include <zlib.h>

#include <cstddef>

#include "agent/model/common.h"

namespace belay::operations {

class Inflater {
 public:
  // Gives the next piece of the input, valid until the next call, or nothing at its end.
  using Source = std::function<std::string_view()>;

  explicit Inflater(Source source);
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  // Shorter than `size` only at the end. Empty when the input is corrupt or cut short.
  std::optional<std::string> Read(std::size_t size);

 private:
  const Source source_;
  z_stream stream_{};
  bool within_member_ = false;
};

}  // namespace belay::operations
