#include <fcntl.h>
#include <gmock/gmock.h>
#include <poll.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "agent/base/files.h"
#include "agent/base/scheduler.h"
#include "agent/base/status.h"
#include "agent/base/subprocess.h"

namespace belay {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// Inside a test, the name Run belongs to GoogleTest.
absl::StatusOr<CommandResult> Execute(const Command& command) { return Run(command); }

std::vector<std::string> Shell(const std::string& script) { return {"sh", "-c", script}; }

TEST(Files, AWriteReplacesTheFileAndIsPrivate) {
  const TempDir folder = TempDir::Create().value();
  const fs::path file = folder.path() / "file";
  const std::string bytes("a\0\r\nb", 5);
  ASSERT_EQ(WriteFileAtomically(file, "something longer"), absl::OkStatus());
  ASSERT_EQ(WriteFileAtomically(file, bytes), absl::OkStatus());
  EXPECT_EQ(ReadFile(file, 5).value(), bytes);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_TRUE(absl::IsResourceExhausted(ReadFile(file, 4).status()));
}

TEST(Files, AFailureNamesThePathAndLeavesNoDraft) {
  const TempDir folder = TempDir::Create().value();
  const absl::Status missing = ReadFile(folder.path() / "missing", 1).status();
  EXPECT_TRUE(absl::IsNotFound(missing));
  EXPECT_THAT(Message(missing), HasSubstr("/missing"));
  EXPECT_FALSE(ReadFile(folder.path(), 1).ok());
  fs::create_directory(folder.path() / "taken");
  EXPECT_FALSE(WriteFileAtomically(folder.path() / "taken", "x").ok());
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, ATempDirInUseIsNotTakenForAbandoned) {
  const TempDir used = TempDir::Create().value();
  const std::filesystem::path abandoned = used.path().string() + "-of-a-killed-process";
  std::filesystem::create_directory(abandoned);
  TempDir::RemoveAbandoned();
  EXPECT_TRUE(std::filesystem::exists(used.path()));
  EXPECT_FALSE(std::filesystem::exists(abandoned));
}

TEST(Files, AChildReadsOnlyTheMemoryFilesThatItIsGiven) {
  const MemoryFile withheld = MemoryFile::Create("withheld").value();
  const MemoryFile given = MemoryFile::Create("given").value();
  const Command cat{.argv = {"cat", withheld.path(), given.path()},
                    .descriptors = {given.descriptor().get()}};
  EXPECT_EQ(belay::Run(cat).value().out, "given");
}

TEST(Files, ATempDirIsPrivateAndGoesWithItsContents) {
  fs::path path;
  {
    const TempDir folder = TempDir::Create().value();
    path = folder.path();
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
    fs::create_directories(path / "a/b");
  }
  EXPECT_FALSE(fs::exists(path));
}

TEST(Subprocess, ArgumentsStayText) {
  EXPECT_EQ(Execute({.argv = {"printf", "%s|", "$HOME; *", "", "a b"}}).value().out, "$HOME; *||a b|");
  EXPECT_TRUE(absl::IsInvalidArgument(Execute({.argv = {"echo", std::string("a\0b", 3)}}).status()));
}

TEST(Subprocess, ReportsHowTheProgramEnded) {
  const CommandResult result =
      Execute({.argv = Shell("echo out; printf 'one\\n\\ntwo' >&2; exit 3")}).value();
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_EQ(result.out, "out\n");
  EXPECT_EQ(result.err, "one\n\ntwo");
  EXPECT_EQ(Execute({.argv = Shell("kill -KILL $$")}).value().exit_code, 128 + SIGKILL);
  EXPECT_TRUE(absl::IsNotFound(Execute({.argv = {"belay-no-such-program"}}).status()));
}

TEST(Subprocess, PassesInputEnvironmentAndFolder) {
  const std::string input(std::size_t{3} << 20, 'x');
  EXPECT_TRUE(Execute({.argv = {"cat"}, .input = input}).value().out == input);
  EXPECT_EQ(Execute({.argv = {"true"}, .input = input}).value().exit_code, 0);
  EXPECT_EQ(Execute({.argv = {"env"}, .env = {{"A", "b=c"}}, .replace_env = true}).value().out, "A=b=c\n");
  EXPECT_EQ(Execute({.argv = {"printenv", "PATH"}, .env = {{"PATH", "/other"}}}).value().out, "/other\n");
  EXPECT_EQ(Execute({.argv = {"pwd"}, .cwd = "/usr"}).value().out, "/usr\n");
}

TEST(Subprocess, InheritsNoDescriptorAndNoBlockedSignal) {
  const Descriptor inheritable(fcntl(STDERR_FILENO, F_DUPFD, 40));
  const std::string link = "/proc/self/fd/" + std::to_string(inheritable.get());
  EXPECT_EQ(Execute({.argv = {"test", "-L", link}}).value().exit_code, 1);

  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  EXPECT_THAT(Execute({.argv = {"cat", "/proc/self/status"}}).value().out,
              HasSubstr("SigBlk:\t0000000000000000"));
  pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr);
}

TEST(Subprocess, EndsAProgramThatPassesALimit) {
  EXPECT_TRUE(absl::IsResourceExhausted(Execute({.argv = {"yes"}, .max_output_bytes = 1000}).status()));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      Execute({.argv = {"sleep", "1000"}, .timeout = std::chrono::milliseconds(1)}).status()));
}

TEST(Subprocess, AStopAsksFirstAndThenKills) {
  const TempDir dir = TempDir::Create().value();
  const auto stop_when_ready = [&](const std::string& trap, std::chrono::milliseconds grace) {
    std::stop_source stop;
    TaskGroup tasks(1);
    tasks.Post([&] {
      while (!fs::remove(dir.path() / "ready") && Pause(std::chrono::milliseconds(5), tasks.stop_token())) {
      }
      stop.request_stop();
    });
    return Execute({.argv = Shell(trap + "; : >ready; while :; do sleep 0.05; done"),
                    .cwd = dir.path(),
                    .grace = grace,
                    .stop = stop.get_token()})
        .status();
  };
  EXPECT_TRUE(absl::IsCancelled(stop_when_ready("trap ': >asked; exit' TERM", std::chrono::hours(1))));
  EXPECT_TRUE(fs::exists(dir.path() / "asked"));
  EXPECT_TRUE(absl::IsCancelled(stop_when_ready("trap '' TERM", std::chrono::milliseconds(10))));
}

// It forks, so it must precede every thread. GoogleTest runs a suite with such a name first.
TEST(SubprocessDeathTest, TheChildDiesWithItsParent) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const Descriptor reader(ends[0]);
  const pid_t parent = fork();
  ASSERT_GE(parent, 0);
  if (parent == 0) {
    dup2(ends[1], STDERR_FILENO);
    _exit(Execute({.argv = Shell("echo >&2; exec sleep 1000"), .interactive = true}).ok() ? 0 : 1);
  }
  close(ends[1]);
  char byte = 0;
  ASSERT_EQ(read(reader.get(), &byte, 1), 1);
  kill(parent, SIGKILL);
  waitpid(parent, nullptr, 0);
  // The pipe ends only once the child, which writes to its parent's standard error, is gone too.
  pollfd end{reader.get(), POLLIN, 0};
  ASSERT_EQ(poll(&end, 1, 60'000), 1);
  EXPECT_EQ(read(reader.get(), &byte, 1), 0);
}

}  // namespace
}  // namespace belay
