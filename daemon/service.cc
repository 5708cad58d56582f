#include "daemon/service.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "daemon/daemon.h"
#include "daemon/peer_settings.h"
#include "daemon/service_manager.h"

namespace shuffled {
namespace {

void raise_limit(int resource) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(resource, &limit);
}

void prepare_process(const doctor::Setup& setup) {
  raise_limit(RLIMIT_NOFILE);
  raise_limit(RLIMIT_MEMLOCK);
  // A full file or a closed log pipe must be an error, not the end of the daemon.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  if (setup.wants_rdma()) apply_ucx_settings(setup.ucx);
}

// Returns whether the daemon should go on, after at most a second.
bool take_signal(const sigset_t& signals, const Config& config, pid_t parent,
                 const std::function<void()>& reload, const std::function<void()>& on_quiet) {
  const timespec interval{.tv_sec = 1};
  const int number = ::sigtimedwait(&signals, nullptr, &interval);
  if (number == SIGTERM || number == SIGINT) return false;
  if (config.stop_with_parent && ::getppid() != parent) return false;
  number == SIGHUP ? reload() : on_quiet();
  return true;
}

}  // namespace

Status run_daemon(Config config, Credentials* credentials, const std::function<void()>& reload) {
  // Blocked before any thread exists, so that only this one receives them.
  sigset_t signals{};
  ::sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) ::sigaddset(&signals, number);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const auto goes_on =
      std::bind_front(take_signal, signals, std::cref(config), ::getppid(), reload);
  ServiceManager manager;

  std::optional<Binding> binding;
  if (const std::optional<HostPort> listen = config.listen) {
    auto bound = bind_listen(config, *listen);
    const auto is_late = [&] {
      return !bound && bound.error().code == Code::kFailedPrecondition &&
             is_worth_waiting_for(*listen);
    };
    if (is_late()) {
      log::warning("{}; waiting for it", bound.error().message);
      // Else systemd would hold the boot up for it, and then end it.
      manager.notify("READY=1\nSTATUS=Waiting for the listen address");
    }
    while (is_late()) {
      if (!goes_on([&] { bound = bind_listen(config, *listen); })) return {};
      manager.feed_watchdog({});
    }
    SHUFFLED_TRY(bound);
    binding = *bound;
  }
  const doctor::Setup setup{config.socket,    config.memory,           binding,   config.advertise,
                            config.transport, config.cluster_key_file, config.ucx};
  prepare_process(setup);
  Daemon daemon(config, setup, credentials);
  SHUFFLED_TRY(daemon.start());
  manager.notify("READY=1\nSTATUS=");
  while (goes_on([&] { daemon.tick(); })) manager.feed_watchdog(daemon.event_loops());
  log::info("stopping");
  manager.notify("STOPPING=1");
  daemon.sync();
  return {};
}

}  // namespace shuffled
