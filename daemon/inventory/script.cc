#include "daemon/inventory/script.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "common/clock.h"
#include "common/posix.h"

namespace shuffled::inventory {
namespace {

using namespace std::chrono_literals;

// In a group of its own, so that what it starts can be ended with it.
Result<pid_t> spawn(std::string program, const Descriptor& output) {
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes{};
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const std::array<char*, 2> words{program.data(), nullptr};
  pid_t pid = 0;
  const int error = ::posix_spawn(&pid, words[0], &actions, &attributes, words.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail_errno(error, "cannot run it");
  return pid;
}

}  // namespace

Result<std::string> run_script(const std::filesystem::path& path, std::chrono::seconds timeout) {
  const Descriptor output(::memfd_create("script", MFD_CLOEXEC));
  if (!output) return fail_errno(errno, "cannot run it");
  const auto pid = spawn(path, output);
  SHUFFLED_TRY(pid);
  const auto deadline = Clock::now() + timeout;
  const auto is_too_long = [&] {
    return std::cmp_greater(::lseek(output.get(), 0, SEEK_CUR), kMiB);
  };
  int status = 0;
  while (::waitpid(*pid, &status, WNOHANG) == 0) {
    if (is_too_long() || Clock::now() > deadline) {
      ::kill(-*pid, SIGKILL);
      ::waitpid(*pid, &status, 0);
      if (is_too_long()) return fail(Code::kInvalidArgument, "it printed over 1 MiB");
      return fail(Code::kDeadlineExceeded, "it ran for over {} seconds", timeout.count());
    }
    std::this_thread::sleep_for(5ms);
  }
  if (WIFSIGNALED(status)) return fail(Code::kInternal, "signal {} ended it", WTERMSIG(status));
  if (status != 0) return fail(Code::kInternal, "it exited with {}", WEXITSTATUS(status));
  return read_file(std::format("/proc/self/fd/{}", output.get()));
}

}  // namespace shuffled::inventory
