// The few S3 requests that backups need, signed by libcurl.
#pragma once

#include <absl/status/statusor.h>

#include <stop_token>

#include "agent/backup/options.h"

namespace belay::backup {

// Takes the next bytes of a stream. An error ends the stream.
using ByteSink = std::function<absl::Status(std::string_view bytes)>;

// Thread-safe. Names are relative to the URL's prefix. The credentials are read for each request, so that a
// changed Secret needs no restart.
class Bucket {
 public:
  struct Object {
    std::string name;
    std::int64_t bytes = 0;
  };

  // Checks the options, and makes no request. Once `stop` is requested, requests end with Cancelled.
  static absl::StatusOr<Bucket> Open(const Options& options, std::stop_token stop);

  // Those whose names begin with `start`.
  absl::StatusOr<std::vector<Object>> List(const std::string& start) const;
  // Stores what `produce` gives its sink, holding one part of it at a time. The object appears whole or not
  // at all. Returns its size.
  absl::StatusOr<std::int64_t> Put(const std::string& name,
                                   const std::function<absl::Status(const ByteSink&)>& produce) const;
  absl::Status Get(const std::string& name, const ByteSink& sink) const;
  absl::Status Delete(const std::string& name) const;

 private:
  struct Request {
    std::string method;
    std::string name;  // Empty for the bucket itself.
    std::map<std::string, std::string> query;
    std::string_view body;
    ByteSink sink;  // If set, it takes the body of a success.
  };
  struct Response {
    std::string body;
    std::string etag;
  };
  class Transfer;
  class Upload;

  Bucket() = default;
  std::string UrlOf(const Request& request) const;
  absl::StatusOr<Response> SendOnce(const Request& request) const;
  // Tries a few times while the server is unavailable.
  absl::StatusOr<Response> Send(const Request& request) const;

  Options options_;
  std::string bucket_;
  std::string prefix_;  // Empty, or ends in a slash.
  std::string proxy_;
  std::stop_token stop_;
};

}  // namespace belay::backup
