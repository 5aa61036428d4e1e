#include "agent/operations/apply/inflater.h"

namespace belay::operations {

Inflater::Inflater(Source source) : source_(std::move(source)) {
  constexpr int kEitherHeader = 32;
  if (inflateInit2(&stream_, MAX_WBITS + kEitherHeader) != Z_OK) throw std::bad_alloc();
}

std::optional<std::string> Inflater::Read(std::size_t size) {
  std::string bytes(size, '\0');
  stream_.next_out = reinterpret_cast<Bytef*>(bytes.data());
  stream_.avail_out = size;
  while (stream_.avail_out > 0) {
    if (stream_.avail_in == 0) {
      const std::string_view piece = source_();
      stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(piece.data()));
      stream_.avail_in = piece.size();
      if (piece.empty() && !within_member_) break;
    }
    // Members may follow one another, and tar may pad the last with zeros.
    if (!within_member_ && *stream_.next_in == 0) {
      ++stream_.next_in;
      --stream_.avail_in;
      continue;
    }
    const int result = inflate(&stream_, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) return std::nullopt;
    within_member_ = result == Z_OK;
    if (!within_member_) inflateReset(&stream_);
  }
  bytes.resize(size - stream_.avail_out);
  return bytes;
}

}  // namespace belay::operations
