#include "agent/base/subprocess.h"

#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <thread>

#include "agent/base/files.h"
#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/model/containers.h"

namespace belay {
namespace {

struct Pipe {
  Pipe() {
    std::array ends = {-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) == 0)
      std::tie(read, write) = std::pair(Descriptor(ends[0]), Descriptor(ends[1]));
  }

  Descriptor read;
  Descriptor write;
};

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Runs between fork and exec, where another thread may hold any lock: it must not allocate.
// `kept` is sorted, and has `report`.
[[noreturn]] void BecomeProgram(const Command& command, char** argv, char** envp, int in, int out, int err,
                                int report, const std::vector<int>& kept, pid_t parent) {
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(127);
  for (int number = 1; number < NSIG; ++number) static_cast<void>(std::signal(number, SIG_DFL));
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);

  // A session of its own lets one signal reach the program's children too.
  const bool ready = (command.interactive || (setsid() >= 0 && dup2(in, STDIN_FILENO) >= 0 &&
                                              (command.shows_errors || dup2(err, STDERR_FILENO) >= 0))) &&
                     dup2(out, STDOUT_FILENO) >= 0 &&
                     (command.cwd.empty() || chdir(command.cwd.c_str()) == 0);
  if (ready) {
    int next = STDERR_FILENO + 1;
    for (const int fd : kept) {
      for (; next < fd; ++next) close(next);
      next = std::max(next, fd + 1);
      if (fd != report) fcntl(fd, F_SETFD, 0);
    }
    closefrom(next);
    execvpe(argv[0], argv, envp);
  }
  const int cause = errno;
  _exit(write(report, &cause, sizeof cause) < 0 ? 126 : 127);
}

// A started program. The destructor kills and reaps one that is still running.
class Child {
 public:
  Child(pid_t pid, bool leads_group, int exited)
      : pid_(pid), signal_target_(leads_group ? -pid : pid), waiter_([pid, exited] {
          // WNOWAIT keeps the id reserved, so that Signal can never reach another process.
          siginfo_t info{};
          while (waitid(P_PID, pid, &info, WEXITED | WNOWAIT) != 0 && errno == EINTR) {
          }
          eventfd_write(exited, 1);
        }) {}
  ~Child() {
    if (!waiter_.joinable()) return;
    kill(pid_, SIGKILL);
    Signal(SIGKILL);
    Reap();
  }

  pid_t pid() const { return pid_; }
  void Signal(int number) const { kill(signal_target_, number); }

  int Reap() {
    waiter_.join();
    int status = 0;
    if (waitpid(pid_, &status, 0) < 0) return -1;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

 private:
  pid_t pid_;
  pid_t signal_target_;
  std::thread waiter_;
};

// Collects one output stream from a descriptor that does not block.
struct Capture {
  bool overflowed() const { return size > limit && !cuts; }

  // False when nothing was there to read.
  bool ReadSome() {
    if (!source.valid()) return false;
    std::array<char, 65536> buffer{};
    const ssize_t count = read(source.get(), buffer.data(), buffer.size());
    if (count > 0) Keep({buffer.data(), static_cast<std::size_t>(count)});
    if (count == 0 || overflowed()) source = Descriptor();
    return count > 0;
  }

  void Keep(std::string_view bytes) {
    const std::string_view within = bytes.substr(0, limit - std::min(size, limit));
    size += bytes.size();
    if (file == nullptr) {
      text += within;
    } else if (!file->WriteAll(within)) {
      size = limit + 1;
    }
  }

  Descriptor source;
  std::size_t limit;
  const Descriptor* file = nullptr;
  bool cuts = false;
  std::size_t size = 0;
  std::string text;
};

absl::Status TooMuchOutput(const Command& command) {
  return ResourceExhausted("{} printed more than the limit of {} bytes", command.argv[0],
                           command.max_output_bytes);
}

// Reads the child's output until it exits. An error says why it was asked to; ~Child then kills what is left.
absl::Status Supervise(const Command& command, const Child& child, Capture& out, Capture& err, int exited,
                       int stopped) {
  // Waits for output, `wake` or the deadline, and reads what has come. False once the child has exited.
  const auto follow = [&](int wake, Clock::time_point deadline) {
    std::array<pollfd, 4> sources = {
        {{exited, POLLIN}, {wake, POLLIN}, {out.source.get(), POLLIN}, {err.source.get(), POLLIN}}};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    poll(sources.data(), sources.size(),
         static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT32_MAX)));
    if (sources[0].revents != 0) return false;
    out.ReadSome();
    err.ReadSome();
    return true;
  };
  const auto end = [&](absl::Status cause) {
    child.Signal(SIGTERM);
    const auto deadline = Clock::now() + command.grace;
    while (follow(-1, deadline) && Clock::now() < deadline) {
    }
    return cause;
  };
  const auto deadline = command.timeout ? Clock::now() + *command.timeout : Clock::time_point::max();
  constexpr std::chrono::milliseconds kWatchEvery{10};
  auto next_watch = command.watch ? Clock::now() : Clock::time_point::max();
  while (follow(stopped, std::min(deadline, next_watch))) {
    if (Clock::now() >= next_watch) {
      BELAY_RETURN_IF_ERROR(command.watch(child.pid()));
      next_watch = Clock::now() + kWatchEvery;
    }
    if (command.stop.stop_requested()) return end(absl::CancelledError(command.argv[0] + " was stopped"));
    if (out.overflowed() || err.overflowed()) return end(TooMuchOutput(command));
    if (Clock::now() >= deadline)
      return end(absl::DeadlineExceededError(command.argv[0] + " did not finish in time"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CommandResult> Run(const Command& command) {
  if (command.argv.empty()) return InvalidArgument("a command needs a program");
  if (command.stop.stop_requested()) return absl::CancelledError(command.argv[0] + " was not started");
  const std::string failure = "cannot run " + command.argv[0];
  std::vector<std::string> arguments = command.argv;
  std::map<std::string, std::string> variables = command.env;
  if (!command.replace_env) variables.merge(ReadEnvironment());
  auto environment = Transformed(variables, [](const auto& each) { return each.first + "=" + each.second; });
  if ((absl::StrJoin(arguments, "") + absl::StrJoin(environment, "")).find('\0') != std::string::npos)
    return InvalidArgument("a command's argument or environment holds a NUL byte");
  std::vector<char*> argv = PointersTo(arguments);
  std::vector<char*> envp = PointersTo(environment);

  // A file in memory, unlike a pipe, needs no feeding and raises no SIGPIPE.
  const Descriptor input(memfd_create("input", MFD_CLOEXEC));
  const Descriptor exited(eventfd(0, EFD_CLOEXEC));
  const Descriptor stopped(eventfd(0, EFD_CLOEXEC));
  Pipe out_pipe, err_pipe, report;
  const std::array<const Descriptor*, 6> needed{&input,         &exited,        &stopped,
                                                &out_pipe.read, &err_pipe.read, &report.read};
  if (!std::ranges::all_of(needed, &Descriptor::valid) || !input.WriteAll(command.input) ||
      lseek(input.get(), 0, SEEK_SET) != 0)
    return absl::ErrnoToStatus(errno, failure);

  std::vector<int> kept = command.descriptors;
  kept.push_back(report.write.get());
  std::ranges::sort(kept);
  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return absl::ErrnoToStatus(errno, failure);
  if (pid == 0) {
    BecomeProgram(command, argv.data(), envp.data(), input.get(), out_pipe.write.get(), err_pipe.write.get(),
                  report.write.get(), kept, parent);
  }
  Child child(pid, !command.interactive, exited.get());
  for (Pipe* pipe : {&out_pipe, &err_pipe, &report}) pipe->write = Descriptor();
  int cause = 0;
  while (read(report.read.get(), &cause, sizeof cause) < 0 && errno == EINTR) {
  }
  if (cause != 0) return absl::ErrnoToStatus(cause, failure);

  for (const Pipe* pipe : {&out_pipe, &err_pipe}) fcntl(pipe->read.get(), F_SETFL, O_NONBLOCK);
  Capture out{std::move(out_pipe.read), command.max_output_bytes, command.output_file};
  Capture err{std::move(err_pipe.read), command.kept_error_bytes.value_or(command.max_output_bytes), nullptr,
              command.kept_error_bytes.has_value()};
  const std::stop_callback wake(command.stop, [&] { eventfd_write(stopped.get(), 1); });
  BELAY_RETURN_IF_ERROR(Supervise(command, child, out, err, exited.get(), stopped.get()));
  const int exit_code = child.Reap();
  while (out.ReadSome() || err.ReadSome()) {
  }
  if (out.overflowed() || err.overflowed()) return TooMuchOutput(command);
  return CommandResult{exit_code, std::move(out.text), std::move(err.text)};
}

}  // namespace belay
