#include "agent/cli/progress.h"

#include "agent/cli/render.h"

namespace belay::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

ProgressView::ProgressView(Output output) : output_(output) {
  if (output_.live()) spinner_.Post([this] { Spin(spinner_.stop_token()); });
}

void ProgressView::Update(const v1::Operation& message) {
  v1::Operation earlier = std::exchange(operation_, message);
  if (!message.has_plan() && earlier.has_plan()) operation_.mutable_plan()->Swap(earlier.mutable_plan());
  operation_.mutable_progress()->Swap(earlier.mutable_progress());

  std::string lines;
  for (const v1::Progress& line : message.progress()) {
    if (replayed_ < operation_.progress_size() &&
        operation_.progress(replayed_).message() == line.message()) {
      ++replayed_;
      continue;
    }
    *operation_.add_progress() = line;
    replayed_ = operation_.progress_size();
    lines += RenderProgress(line);
  }
  Write(lines, message.state() == v1::Operation::STATE_QUEUED ? "queued" : "running");
}

void ProgressView::Note(const std::string& text) { Write(output_.live() ? "" : text + "\n", text); }

void ProgressView::Write(const std::string& lines, const std::string& activity) {
  const auto turn = activity_.Take();
  *turn = activity;
  if (!lines.empty()) output_.Write(output_.live() ? kEraseLine + lines : lines);
}

void ProgressView::Spin(const std::stop_token& stop) {
  constexpr std::array kFrames = {'|', '/', '-', '\\'};
  const Clock::time_point start = Clock::now();
  std::size_t frame = 0;
  do {
    const auto activity = activity_.Take();
    output_.Write(fmt::format("{}{} {} ({} s)", kEraseLine, kFrames[frame++ % kFrames.size()], *activity,
                              std::chrono::floor<Seconds>(Clock::now() - start).count()));
  } while (Pause(std::chrono::milliseconds(125), stop));
  output_.Write(kEraseLine);
}

}  // namespace belay::cli
