// One HTTP request, set up for libcurl. For the transport and the tunnel only.
#pragma once

#include <absl/status/statusor.h>
#include <curl/curl.h>

#include "agent/kube/transport.h"

namespace belay::kube {

// Has `easy` trust the authorities in SSL_CERT_FILE and SSL_CERT_DIR, as kubectl and Helm do. libcurl alone
// looks only where Debian keeps them, so every handle needs this before its own settings.
void TrustHostRoots(CURL* easy);

class Transfer {
 public:
  // `request` must outlive the transfer if it has a body. With `upgrade` it only connects, and makes `head`.
  absl::Status Prepare(const Config& config, const Request& request, Attempt attempt, bool upgrade = false);
  // Adds the transfer to `multi`, where it stays until the caller removes it, and waits for its end.
  absl::StatusOr<Response> Perform(CURLM* multi, const Request& request, const std::stop_token& stop);
  // Whether the response so far is a success.
  bool Accepted();
  // The response, once libcurl has ended the transfer with `result`.
  absl::StatusOr<Response> Finish(CURLcode result);

  template <typename Value>
  void Set(CURLoption option, Value value) {
    curl_easy_setopt(easy(), option, value);
  }
  CURL* easy() const { return easy_.get(); }
  // libcurl's write callback, which appends to the string `body`.
  static std::size_t Collect(char* bytes, std::size_t unit, std::size_t count, void* body);

  Response response;
  std::string head;

 private:
  using Lines = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

  void SetLines(CURLoption option, const std::vector<std::string>& texts);
  void SetSocketOptions();
  void SetTls(const Config& config, const Credentials& credentials);
  void SetProxy(std::string proxy);

  std::string server_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::vector<Lines> lines_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace belay::kube
