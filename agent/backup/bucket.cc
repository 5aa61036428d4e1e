#include "agent/backup/bucket.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <curl/curl.h>

#include "agent/base/crypto.h"
#include "agent/base/files.h"
#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/base/text.h"
#include "agent/kube/proxy.h"
#include "agent/kube/target.h"
#include "agent/kube/transfer.h"

namespace belay::backup {
namespace {

// S3's smallest. Some servers also insist that all parts but the last have one size.
constexpr std::size_t kPartBytes = std::size_t{5} << 20;
constexpr std::size_t kMaxAnswerBytes = std::size_t{8} << 20;
constexpr std::size_t kMaxCredentialBytes = 16384;
constexpr std::size_t kMaxComplaintBytes = 300;
constexpr std::size_t kMaxListedObjects = 100'000;
constexpr int kRequestAttempts = 3;
constexpr long kConnectSeconds = 10;
constexpr long kStallSeconds = 60;
constexpr long kStallBytesPerSecond = 1024;

// Characters that every libcurl and every server put into a signature unchanged.
bool IsPlainWord(std::string_view word) {
  return !word.empty() && word != "." && word != ".." && kube::EscapeUrl(word) == word;
}

// What stands between each <tag> and its end. S3's answers have no attributes or CDATA at these places.
std::vector<std::string_view> XmlElements(std::string_view xml, std::string_view tag) {
  const std::string open = fmt::format("<{}>", tag);
  const std::string close = fmt::format("</{}>", tag);
  std::vector<std::string_view> found;
  for (std::size_t at = xml.find(open); at != std::string_view::npos; at = xml.find(open, at)) {
    at += open.size();
    const std::size_t end = xml.find(close, at);
    if (end == std::string_view::npos) break;
    found.push_back(xml.substr(at, end - at));
  }
  return found;
}

// Of the first such element.
std::string XmlText(std::string_view xml, std::string_view tag) {
  const std::vector<std::string_view> found = XmlElements(xml, tag);
  if (found.empty()) return "";
  return absl::StrReplaceAll(std::string(found.front()), {{"&lt;", "<"},
                                                          {"&gt;", ">"},
                                                          {"&quot;", "\""},
                                                          {"&#34;", "\""},
                                                          {"&apos;", "'"},
                                                          {"&#39;", "'"},
                                                          {"&amp;", "&"}});
}

// The rest of an error's body can repeat the request, with its session token.
absl::Status ServerComplaint(long code, std::string_view body) {
  std::string text = fmt::format("the server answered {}", code);
  for (const char* tag : {"Code", "Message"}) {
    if (const std::string part = XmlText(body, tag); !part.empty())
      text += ": " + AsUtf8(Truncate(part, kMaxComplaintBytes));
  }
  // Any other code could be taken for a verdict on belay's own caller.
  const bool passing = code >= 500 || code == 429 || code == 408 || code == 200;
  return passing ? absl::UnavailableError(text) : absl::UnknownError(text);
}

absl::StatusOr<std::string> ReadCredential(const std::filesystem::path& file, bool required) {
  const absl::StatusOr<std::string> bytes = ReadFile(file, kMaxCredentialBytes);
  if (!required && absl::IsNotFound(bytes.status())) return std::string();
  if (!bytes.ok()) return absl::UnknownError(Message(bytes.status()));
  const std::string text = ToUtf8(*bytes);
  std::string word(absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF")));
  if ((required && word.empty()) || !std::ranges::all_of(word, absl::ascii_isprint))
    return absl::UnknownError(file.string() + " must hold one line of ASCII");
  return word;
}

// Returns the proxy to use, which is empty for none.
absl::StatusOr<std::string> CheckEndpoint(const std::string& endpoint) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  const auto part = [&](CURLUPart which, unsigned flags = 0) {
    char* text = nullptr;
    curl_url_get(url.get(), which, &text, flags);
    const std::unique_ptr<char, decltype(&curl_free)> owned(text, curl_free);
    return std::string(text == nullptr ? "" : text);
  };
  const bool parsed = curl_url_set(url.get(), CURLUPART_URL, endpoint.c_str(), 0) == CURLUE_OK;
  const std::string scheme = part(CURLUPART_SCHEME);
  // The message leaves the value out, since it may hold a password.
  if (!parsed || (scheme != "https" && scheme != "http") || part(CURLUPART_PATH) != "/" ||
      endpoint.find_first_of("@?#") != std::string::npos)
    return InvalidArgument(
        "--backup-endpoint must be https://HOST or http://HOST, with a port if need be, and no more");
  return kube::ProxyFor(scheme, part(CURLUPART_HOST), part(CURLUPART_PORT, CURLU_DEFAULT_PORT));
}

}  // namespace

// One request. libcurl 7.88 signs the path and the query as they are written, and sends no hash of the
// payload, so UrlOf and Sign supply what S3 expects. It also signs a header that is set only to suppress it,
// such as "Expect:", and the server then refuses the request: set none of those.
class Bucket::Transfer {
 public:
  Transfer(const Bucket& bucket, const Request& request) : bucket_(bucket), request_(request) {}

  absl::StatusOr<Response> Perform() {
    BELAY_RETURN_IF_ERROR(Sign());
    Route();
    if (request_.method != "GET") Set(CURLOPT_CUSTOMREQUEST, request_.method.c_str());
    if (request_.method == "PUT" || request_.method == "POST") {
      AddHeader(request_.method == "PUT" ? "Content-Type: application/octet-stream"
                                         : "Content-Type: application/xml");
      Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request_.body.size()));
      Set(CURLOPT_POSTFIELDS, request_.body.empty() ? "" : request_.body.data());
    }
    Set(CURLOPT_HTTPHEADER, headers_.get());
    Set(CURLOPT_WRITEFUNCTION, &OnBody);
    Set(CURLOPT_WRITEDATA, this);
    Set(CURLOPT_HEADERFUNCTION, &OnHeader);
    Set(CURLOPT_HEADERDATA, this);
    Set(CURLOPT_XFERINFOFUNCTION, &OnProgress);
    Set(CURLOPT_XFERINFODATA, this);
    Set(CURLOPT_NOPROGRESS, 0L);

    const CURLcode result = curl_easy_perform(easy_.get());
    BELAY_RETURN_IF_ERROR(taken_);
    if (result == CURLE_ABORTED_BY_CALLBACK) return absl::CancelledError("the agent is stopping");
    if (result != CURLE_OK)
      return absl::UnavailableError(error_[0] == '\0' ? curl_easy_strerror(result) : error_.data());
    // The end of an upload in parts can fail after its status line has been sent.
    if (code() / 100 != 2 || !XmlElements(response_.body, "Error").empty())
      return ServerComplaint(code(), response_.body);
    return std::move(response_);
  }

 private:
  void Set(CURLoption option, auto value) { curl_easy_setopt(easy_.get(), option, value); }
  void AddHeader(const std::string& line) {
    headers_.reset(curl_slist_append(headers_.release(), line.c_str()));
  }
  long code() const {
    long status = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  absl::Status Sign() {
    const std::filesystem::path& dir = bucket_.options_.credentials_dir;
    BELAY_ASSIGN_OR_RETURN(const std::string id, ReadCredential(dir / "AWS_ACCESS_KEY_ID", true));
    BELAY_ASSIGN_OR_RETURN(const std::string secret, ReadCredential(dir / "AWS_SECRET_ACCESS_KEY", true));
    BELAY_ASSIGN_OR_RETURN(const std::string token, ReadCredential(dir / "AWS_SESSION_TOKEN", false));
    const std::string scope = fmt::format("aws:amz:{}:s3", bucket_.options_.region);
    // Without it, libcurl would send the secret itself, as a password.
    if (curl_easy_setopt(easy_.get(), CURLOPT_AWS_SIGV4, scope.c_str()) != CURLE_OK)
      return absl::UnknownError("this libcurl cannot sign requests for S3");
    Set(CURLOPT_USERNAME, id.c_str());
    Set(CURLOPT_PASSWORD, secret.c_str());
    AddHeader("x-amz-content-sha256: " + Sha256Hex(request_.body));
    if (!token.empty()) AddHeader("x-amz-security-token: " + token);
    return absl::OkStatus();
  }

  void Route() {
    kube::TrustHostRoots(easy_.get());
    Set(CURLOPT_URL, bucket_.UrlOf(request_).c_str());
    Set(CURLOPT_ERRORBUFFER, error_.data());
    Set(CURLOPT_USERAGENT, "belay");
    Set(CURLOPT_PROTOCOLS_STR, "https,http");
    Set(CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
    Set(CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    Set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    Set(CURLOPT_LOW_SPEED_LIMIT, kStallBytesPerSecond);
    // Both keep libcurl from reading the environment by rules of its own.
    Set(CURLOPT_PROXY, bucket_.proxy_.c_str());
    Set(CURLOPT_NOPROXY, "");
    if (bucket_.options_.ca_file.empty()) return;
    Set(CURLOPT_CAINFO, bucket_.options_.ca_file.c_str());
    Set(CURLOPT_CAPATH, nullptr);
  }

  static std::size_t OnBody(char* bytes, std::size_t /*unit*/, std::size_t count, void* transfer) {
    Transfer& self = *static_cast<Transfer*>(transfer);
    if (self.request_.sink && self.code() / 100 == 2) {
      self.taken_ = self.request_.sink({bytes, count});
    } else if (self.response_.body.size() + count <= kMaxAnswerBytes) {
      self.response_.body.append(bytes, count);
    } else {
      self.taken_ = ResourceExhausted("the server's answer is longer than {} MiB", kMaxAnswerBytes >> 20);
    }
    return self.taken_.ok() ? count : 0;
  }

  static std::size_t OnHeader(char* bytes, std::size_t /*unit*/, std::size_t count, void* transfer) {
    const absl::string_view line(bytes, count);
    if (absl::StartsWithIgnoreCase(line, "etag:")) {
      static_cast<Transfer*>(transfer)->response_.etag =
          std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
    return count;
  }

  // libcurl calls it at least once a second.
  static int OnProgress(void* transfer, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Transfer*>(transfer)->bucket_.stop_.stop_requested() ? 1 : 0;
  }

  const Bucket& bucket_;
  const Request& request_;
  Response response_;
  absl::Status taken_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
};

// An object that fits into one part takes one request. A longer one is a multipart upload.
class Bucket::Upload {
 public:
  Upload(const Bucket& bucket, std::string name) : bucket_(bucket), name_(std::move(name)) {
    part_.reserve(kPartBytes);
  }

  absl::Status Add(std::string_view bytes) {
    while (!bytes.empty()) {
      if (part_.size() == kPartBytes) BELAY_RETURN_IF_ERROR(SendPart());
      const std::size_t taken = std::min(bytes.size(), kPartBytes - part_.size());
      part_.append(bytes.substr(0, taken));
      bytes.remove_prefix(taken);
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    if (id_.empty()) return bucket_.Send({.method = "PUT", .name = name_, .body = part_}).status();
    BELAY_RETURN_IF_ERROR(SendPart());
    const std::string list = fmt::format("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", sent_);
    return bucket_.Send({"POST", name_, {{"uploadId", id_}}, list}).status();
  }

  // Frees the parts that the server holds, if it can be reached.
  void Abandon() const {
    if (!id_.empty()) bucket_.SendOnce({"DELETE", name_, {{"uploadId", id_}}}).IgnoreError();
  }

 private:
  absl::Status SendPart() {
    if (id_.empty()) {
      BELAY_ASSIGN_OR_RETURN(const Response begun, bucket_.Send({"POST", name_, {{"uploads", ""}}}));
      id_ = XmlText(begun.body, "UploadId");
      if (id_.empty()) return absl::UnknownError("the server did not begin a multipart upload");
    }
    const std::string number = std::to_string(++parts_);
    BELAY_ASSIGN_OR_RETURN(const Response stored,
                           bucket_.Send({"PUT", name_, {{"partNumber", number}, {"uploadId", id_}}, part_}));
    sent_ += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", number,
                         absl::StrReplaceAll(stored.etag, {{"&", "&amp;"}, {"<", "&lt;"}}));
    part_.clear();
    return absl::OkStatus();
  }

  const Bucket& bucket_;
  const std::string name_;
  std::string id_;
  std::string part_;
  std::string sent_;
  int parts_ = 0;
};

absl::StatusOr<Bucket> Bucket::Open(const Options& options, std::stop_token stop) {
  [[maybe_unused]] static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  absl::string_view place = options.url;
  const bool has_scheme = absl::ConsumePrefix(&place, "s3://");
  const std::vector<std::string> words = absl::StrSplit(absl::StripSuffix(place, "/"), '/');
  if (!has_scheme || !std::ranges::all_of(words, IsPlainWord)) {
    return InvalidArgument(
        "--backup-url must be s3://BUCKET or s3://BUCKET/PREFIX, of letters, digits and the characters -._~");
  }
  if (!IsPlainWord(options.region))
    return InvalidArgument("--backup-region must be a name such as eu-west-1");
  if (options.credentials_dir.empty()) {
    return InvalidArgument(
        "backups need --backup-credentials-dir: a folder with the files AWS_ACCESS_KEY_ID and "
        "AWS_SECRET_ACCESS_KEY");
  }
  Bucket bucket;
  BELAY_ASSIGN_OR_RETURN(bucket.proxy_, CheckEndpoint(options.endpoint));
  bucket.options_ = options;
  if (options.endpoint.ends_with('/')) bucket.options_.endpoint.pop_back();
  bucket.bucket_ = words.front();
  for (std::size_t at = 1; at < words.size(); ++at) bucket.prefix_ += words[at] + "/";
  bucket.stop_ = std::move(stop);
  return bucket;
}

// In the form that a signature covers: parameters sorted, escaped, and with "=" even when they are empty.
std::string Bucket::UrlOf(const Request& request) const {
  std::string url = options_.endpoint + "/" + bucket_;
  if (!request.name.empty()) url += "/" + prefix_ + request.name;
  char separator = '?';
  for (const auto& [key, value] : request.query)
    url += fmt::format("{}{}={}", std::exchange(separator, '&'), key, kube::EscapeUrl(value));
  return url;
}

absl::StatusOr<Bucket::Response> Bucket::SendOnce(const Request& request) const {
  return Transfer(*this, request).Perform();
}

absl::StatusOr<Bucket::Response> Bucket::Send(const Request& request) const {
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<Response> response = SendOnce(request);
    if (!absl::IsUnavailable(response.status()) || attempt == kRequestAttempts ||
        !Pause(attempt * std::chrono::milliseconds(300), stop_))
      return response;
  }
}

absl::StatusOr<std::vector<Bucket::Object>> Bucket::List(const std::string& start) const {
  std::vector<Object> objects;
  Request request{.method = "GET", .query = {{"list-type", "2"}, {"prefix", prefix_ + start}}};
  while (objects.size() < kMaxListedObjects) {
    BELAY_ASSIGN_OR_RETURN(const Response page, Send(request));
    // Any web server's page would otherwise pass for an empty bucket.
    if (page.body.find("</ListBucketResult>") == std::string::npos)
      return absl::UnknownError("the server's answer is not an S3 listing");
    for (const std::string_view entry : XmlElements(page.body, "Contents")) {
      const std::string key = XmlText(entry, "Key");
      std::int64_t bytes = 0;
      if (key.starts_with(prefix_ + start) && absl::SimpleAtoi(XmlText(entry, "Size"), &bytes))
        objects.push_back({key.substr(prefix_.size()), bytes});
    }
    if (XmlText(page.body, "IsTruncated") != "true") return objects;
    const std::string token = XmlText(page.body, "NextContinuationToken");
    if (std::exchange(request.query["continuation-token"], token) == token || token.empty())
      return absl::UnknownError("the server does not go on with its listing");
  }
  return ResourceExhausted("it holds more than {} objects: give backups a prefix of their own",
                           kMaxListedObjects);
}

absl::StatusOr<std::int64_t> Bucket::Put(const std::string& name,
                                         const std::function<absl::Status(const ByteSink&)>& produce) const {
  Upload upload(*this, name);
  std::int64_t size = 0;
  absl::Status status = produce([&](std::string_view bytes) {
    size += std::ssize(bytes);
    return upload.Add(bytes);
  });
  if (status.ok()) status = upload.Finish();
  if (status.ok()) return size;
  upload.Abandon();
  return status;
}

absl::Status Bucket::Get(const std::string& name, const ByteSink& sink) const {
  return SendOnce({.method = "GET", .name = name, .sink = sink}).status();
}

absl::Status Bucket::Delete(const std::string& name) const {
  return Send({.method = "DELETE", .name = name}).status();
}

}  // namespace belay::backup
