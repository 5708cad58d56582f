#include "daemon/lease/process.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <sstream>

#include "common/posix.h"

namespace shuffled::lease {
namespace {

namespace fs = std::filesystem;

struct Stat {
  pid_t parent = 0;
  std::uint64_t start_ticks = 0;
  bool has_exited = false;
};

fs::path proc(pid_t pid, std::string_view file) { return std::format("/proc/{}/{}", pid, file); }

std::optional<Stat> read_stat(pid_t pid) {
  const auto text = read_file(proc(pid, "stat"), 4 * kKiB);
  // The command's name comes before, and may hold anything.
  if (!text || !text->contains(')')) return std::nullopt;
  std::istringstream fields(text->substr(text->rfind(')') + 1));
  Stat stat;
  char state = 0;
  std::size_t threads = 0;
  std::string skipped;
  fields >> state >> stat.parent;
  for (int field = 5; field < 20; ++field) fields >> skipped;
  fields >> threads >> skipped >> stat.start_ticks;
  // The first thread is a zombie as soon as it ends, while others may still use a device.
  stat.has_exited = (state == 'Z' || state == 'X') && threads <= 1;
  return fields ? std::optional(stat) : std::nullopt;
}

// Its pid in each namespace, from the daemon's down to its own.
std::vector<pid_t> pids_of(pid_t pid) {
  constexpr std::string_view kLabel = "\nNSpid:";
  const std::string text = read_file(proc(pid, "status")).value_or("");
  const std::size_t start = text.find(kLabel);
  if (start == std::string::npos) return {pid};
  std::istringstream numbers(text.substr(start + kLabel.size()));
  std::vector<pid_t> pids;
  for (pid_t number = 0; numbers >> number;) pids.push_back(number);
  return pids;
}

bool descends_from(pid_t pid, pid_t ancestor) {
  while (pid > 0 && pid != ancestor) pid = read_stat(pid).value_or(Stat()).parent;
  return pid == ancestor;
}

// Only root may look at another user's namespace. Others must go by kinship.
bool share_namespace(pid_t one, pid_t other) {
  std::error_code denied;
  const bool same = fs::equivalent(proc(one, "ns/pid"), proc(other, "ns/pid"), denied);
  return denied ? descends_from(one, other) || descends_from(other, one) : same;
}

std::optional<pid_t> translate(pid_t caller, pid_t pid) {
  const std::size_t depth = pids_of(caller).size();
  if (depth == 1) return pid;
  std::error_code ignored;
  for (fs::directory_iterator entry("/proc", ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    pid_t candidate = 0;
    if (!(std::istringstream(entry->path().filename()) >> candidate)) continue;
    const std::vector<pid_t> pids = pids_of(candidate);
    if (pids.size() == depth && pids.back() == pid && share_namespace(caller, candidate)) {
      return candidate;
    }
  }
  return std::nullopt;
}

}  // namespace

Result<Process> find_process(pid_t caller, std::chrono::milliseconds connected_at,
                             std::optional<pid_t> pid) {
  const std::optional<Stat> asker = caller == 0 ? std::nullopt : read_stat(caller);
  if (!asker) {
    return fail(Code::kFailedPrecondition,
                "the daemon cannot see the caller in /proc; run it as root in the host's pid "
                "namespace, or give the lease a time limit");
  }
  // A request can wait for so long that its sender has exited, and a stranger has its pid.
  if (std::chrono::milliseconds(asker->start_ticks * 1000 / ::sysconf(_SC_CLK_TCK)) >
      connected_at) {
    return fail(Code::kNotFound, "process {}, which made this connection, has exited", caller);
  }
  const std::optional<pid_t> found = pid ? translate(caller, *pid) : caller;
  const std::optional<Stat> stat = found.and_then(read_stat);
  if (!found || !stat || stat->has_exited) {
    return fail(Code::kNotFound, "there is no process {}", pid.value_or(caller));
  }
  return Process{*found, stat->start_ticks};
}

bool is_alive(const Process& process) {
  const std::optional<Stat> stat = read_stat(process.pid);
  if (stat) return stat->start_ticks == process.start_ticks && !stat->has_exited;
  return ::kill(process.pid, 0) == 0 || errno != ESRCH;
}

}  // namespace shuffled::lease
