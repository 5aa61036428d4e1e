// The one thread that waits for every watch of the process.
#include <atomic>
#include <climits>
#include <thread>

#include "agent/kube/transfer.h"

namespace belay::kube {
namespace {

// Beyond this, a stream is not read until its handlers have caught up.
constexpr std::size_t kMaxUnhandledBytes = std::size_t{256} << 10;

struct OpenStream : std::enable_shared_from_this<OpenStream> {
  static std::size_t Receive(char* bytes, std::size_t unit, std::size_t count, OpenStream* stream) {
    if (!stream->transfer.Accepted())
      return Transfer::Collect(bytes, unit, count, &stream->transfer.response.body);
    stream->paused = stream->unhandled > kMaxUnhandledBytes;
    if (stream->paused) return CURL_WRITEFUNC_PAUSE;
    stream->Deliver({bytes, count});
    return count;
  }

  void Deliver(std::string piece) {
    begun = true;
    unhandled += piece.size();
    tasks->Post([this, keep = shared_from_this(), piece = std::move(piece)] {
      if (!refused) refusal = on_data(piece);
      refused = !refusal.ok();
      if (unhandled.fetch_sub(piece.size()) > kMaxUnhandledBytes || refused) curl_multi_wakeup(multi);
    });
  }

  CURLM* multi = nullptr;
  Transfer transfer;
  std::shared_ptr<TaskGroup> tasks;
  std::function<absl::Status(std::string_view)> on_data;
  std::function<void(const absl::StatusOr<Response>&)> on_end;
  std::optional<std::stop_callback<std::function<void()>>> on_stop;
  bool begun = false;  // These two are the waiting thread's.
  bool paused = false;
  absl::Status refusal;  // This is the tasks'.
  std::atomic<bool> refused = false;
  std::atomic<std::size_t> unhandled = 0;
};

class Streams {
 public:
  Streams() {
    std::thread([this] {
      for (;; curl_multi_poll(multi_, nullptr, 0, INT_MAX, nullptr)) Step();
    }).detach();
  }

  void Add(std::shared_ptr<OpenStream> stream) {
    stream->multi = multi_;
    stream->on_stop.emplace(stream->tasks->stop_token(), [this] { curl_multi_wakeup(multi_); });
    const MutexLock lock(mutex_);
    added_.push_back(std::move(stream));
    curl_multi_wakeup(multi_);
  }

 private:
  std::vector<std::shared_ptr<OpenStream>> TakeAdded() {
    const MutexLock lock(mutex_);
    return std::exchange(added_, {});
  }

  void Step() {
    for (const auto& stream : TakeAdded()) {
      curl_multi_add_handle(multi_, stream->transfer.easy());
      open_[stream->transfer.easy()] = stream;
    }
    int count = 0;
    curl_multi_perform(multi_, &count);
    std::map<CURL*, CURLcode> ended;
    while (const CURLMsg* end = curl_multi_info_read(multi_, &count))
      ended[end->easy_handle] = end->data.result;
    for (const auto& [easy, stream] : open_) {
      if (!stream->begun && stream->transfer.Accepted()) stream->Deliver("");
      if (stream->refused || stream->tasks->stop_token().stop_requested()) ended[easy] = CURLE_OK;
      if (!ended.contains(easy) && stream->paused && stream->unhandled <= kMaxUnhandledBytes) {
        stream->paused = false;
        curl_easy_pause(easy, CURLPAUSE_CONT);
      }
    }
    for (const auto& [easy, result] : ended) {
      const std::shared_ptr<OpenStream> stream = std::move(open_.extract(easy).mapped());
      curl_multi_remove_handle(multi_, easy);
      stream->tasks->Post([stream, response = stream->transfer.Finish(result)] {
        stream->on_end(stream->refused ? stream->refusal : response);
      });
    }
  }

  CURLM* const multi_ = curl_multi_init();
  std::map<CURL*, std::shared_ptr<OpenStream>> open_;
  Mutex mutex_;
  std::vector<std::shared_ptr<OpenStream>> added_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void Transport::Stream(const Request& request, const Attempt& attempt, std::shared_ptr<TaskGroup> tasks,
                       std::function<void(const absl::StatusOr<Response>&)> on_end) {
  static auto* const streams = new Streams;  // Never destroyed: its thread outlasts main.
  auto stream = std::make_shared<OpenStream>();
  if (const absl::Status status = stream->transfer.Prepare(config_, request, attempt); !status.ok())
    return on_end(status);
  stream->transfer.Set(CURLOPT_WRITEFUNCTION, &OpenStream::Receive);
  stream->transfer.Set(CURLOPT_WRITEDATA, stream.get());
  stream->transfer.Set(CURLOPT_UPLOAD_BUFFERSIZE, 16L << 10);  // libcurl's least. A watch keeps it for life.
  // The multi handle serves every cluster and every identity.
  stream->transfer.Set(CURLOPT_FORBID_REUSE, 1L);
  stream->tasks = std::move(tasks);
  stream->on_data = request.on_data;
  stream->on_end = std::move(on_end);
  streams->Add(std::move(stream));
}

}  // namespace belay::kube
