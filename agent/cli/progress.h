// Follows one operation through the messages of one or more streams, and shows its progress.
#pragma once

#include "agent/base/turns.h"
#include "agent/cli/terminal.h"
#include "agent/operations/action.h"
#include "belay/v1/operation.pb.h"

namespace belay::cli {

using operations::IsFinal;

class ProgressView {
 public:
  // On a terminal, a last line shows a spinner and the time so far.
  explicit ProgressView(Output output);

  void Update(const v1::Operation& message);
  // The next stream repeats the lines so far, which are not shown again.
  void ExpectReplay() { replayed_ = 0; }
  // Stands beside the spinner, and is printed once in a pipe.
  void Note(const std::string& text);

  // With its plan and all of its progress. It has no id before the first message.
  const v1::Operation& operation() const { return operation_; }

 private:
  void Spin(const std::stop_token& stop);
  void Write(const std::string& lines, const std::string& activity);

  const Output output_;
  v1::Operation operation_;
  int replayed_ = 0;
  Turns<std::string> activity_{std::make_unique<std::string>("starting")};  // Whoever has it may write.
  TaskGroup spinner_{1};
};

}  // namespace belay::cli
