#include "daemon/daemon.h"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <future>
#include <thread>

#include "common/unix_socket.h"
#include "daemon/api/api_server.h"
#include "daemon/inventory/inventory.h"
#include "daemon/lease/keeper.h"
#include "daemon/monitor/routes.h"
#include "daemon/peer/peer_server.h"
#include "daemon/peer_settings.h"
#include "daemon/run_directory.h"
#include "daemon/service_manager.h"

namespace shuffled {
namespace {

// A hung disk can keep an orderly stop from ever finishing.
constexpr unsigned kStopSeconds = 10;

class Daemon {
 public:
  Daemon(const Config& config, const doctor::Setup& setup, Credentials* credentials)
      : config_(config),
        setup_(setup),
        credentials_(credentials),
        run_directory_(config.socket),
        budget_(config.memory),
        loops_(config.workers),
        disk_(config.disk_threads) {}
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;

  ~Daemon() {
    std::promise<void> has_stopped;
    std::jthread last_resort([this, stopped = has_stopped.get_future()] {
      if (stopped.wait_for(std::chrono::seconds(kStopSeconds)) == std::future_status::ready) return;
      log::warning("a disk holds the stop up, so the daemon syncs the others and exits");
      if (store_) std::ignore = store_->sync();
      ::_exit(1);
    });
    wait_for_zero(mending_);
    // So that the next start finds the leases, even if their file has only just been deleted.
    if (api_) mend_run_directory();
    http_.reset();
    if (door_) door_->stop_accepting();
    // Before the API, whose handlers may be waiting for a peer.
    if (peer_client_) peer_client_->stop();
    api_.reset();
    if (peer_server_) peer_server_->stop();
    rails_.stop();
    wait_for_zero(chores_);
    wait_for_zero(counters_.open_complaints);
    disk_.readers.wait_until_idle();
    disk_.writers.wait_until_idle();
    // Pulls outlive their calls, and hold registered memory.
    wait_for_zero(counters_.open_fetches);
    wait_for_zero(counters_.open_windows);
    buffers_.reset();
    door_.reset();
    has_stopped.set_value();
    last_resort.join();
    // A sync may take long, and gives a hung disk up by itself.
    if (const Status closed = store_ ? store_->close() : Status(); !closed) {
      log::warning("a reboot may lose outputs: {}", closed.error().message);
    }
    std::signal(SIGALRM, [](int /*number*/) { ::_exit(1); });
    ::alarm(kStopSeconds);
  }

  // While it still serves, so that clients see only a short absence.
  void sync() {
    const auto synced = std::async(std::launch::async, &Store::sync, store_.get());
    while (synced.wait_for(std::chrono::seconds(1)) != std::future_status::ready) tick();
  }

  Status start() {
    const std::optional<Binding>& binding = setup_.binding;
    SHUFFLED_TRY(run_directory_.claim(config_.disk_timeout));
    const auto status_url = listen_for_http();
    SHUFFLED_TRY(status_url);
    SHUFFLED_TRY(open_leases());
    SHUFFLED_TRY(open_store());
    Location self{"", store_->directories().node_id(), store_->directories().generation()};
    run_directory_.set_node_id(self.node_id);
    PeerIdentity identity{self, store_->directories().identity().former_ids_in_use,
                          config_.transport};
    if (binding) SHUFFLED_TRY(listen_for_peers(*binding, identity));
    self = identity.location;
    doctor::warn_of_unusable_rdma(setup_, rails_.problems());
    peer_client_.emplace(PeerClient::Parts{loops_, door_ ? &*door_ : nullptr, rails_, peer_table_,
                                           peer_limits_, store_->directories().identity()},
                         identity, peer_timeouts());
    const ClientLimits limits{config_.most_clients, config_.most_user_clients,
                              std::max(config_.memory / 4, 64 * kMiB)};
    node_.emplace(self.address, binding ? binding->interface : "", config_.scratch_dir,
                  config_.window_size, config_.batch_size, loops_, disk_, budget_, counters_,
                  *store_, *peer_client_, peer_table_, *leases_, rails_,
                  std::make_shared<Admission>(limits),
                  draining_.emplace(run_directory_.file(".draining")), *run_directory_.health(),
                  setup_, *status_url);
    auto api = ApiServer::start(*node_, config_.socket, config_.socket_mode, config_.admin_group);
    SHUFFLED_TRY(api);
    api_ = std::move(*api);
    if (http_) {
      http_->serve(monitor::routes_for(*node_, event_loops()));
      log::info("the status page is at {}", *status_url);
    }
    if (draining_->is_on()) log::warning("the node is draining, until `shuffle-ctl drain --undo`");
    log::info("shuffled {} is ready: node {}, socket {}, {}", kVersion, self.node_id,
              config_.socket.string(), binding ? "peers at " + self.address : "this node only");
    return {};
  }

  std::vector<Loop*> event_loops() {
    std::vector<Loop*> all{&api_->loop(), &leases_->loop()};
    for (std::size_t index = 0; index < loops_.size(); ++index) all.push_back(&loops_[index]);
    return all;
  }

  // Once a second. It touches no disk itself, so it goes on when one hangs.
  void tick() {
    const auto patience = std::chrono::ceil<std::chrono::seconds>(config_.disk_timeout).count();
    disk_.readers.watch(static_cast<int>(patience));
    disk_.writers.watch(static_cast<int>(patience));
    if (chores_ == 0) loops_[0].spawn(do_chores(std::make_unique<Counted>(chores_)));
    if (mending_ == 0) loops_[0].spawn(mend(std::make_unique<Counted>(mending_)));
    api_->report_readiness();
  }

 private:
  Task<> do_chores(std::unique_ptr<Counted> /*counted*/) {
    auto chores = [this] {
      store_->sweep(Clock::now());
      next_step_waits_on(nullptr);
      if (credentials_ != nullptr) credentials_->reload();
      return Status();
    };
    std::ignore = co_await disk_.writers.compute(loops_[0], Flow{0}, chores);
  }

  // The job is what counts, so none follows one that hangs. Writers may be queued for long.
  Task<> mend(std::unique_ptr<Counted> counted) {
    auto job = [this, counted = std::move(counted)] {
      mend_run_directory();
      return Status();
    };
    std::ignore = co_await disk_.readers.compute(loops_[0], Flow{0}, std::move(job));
  }

  void mend_run_directory() {
    run_directory_.mend([this] -> Status {
      // The leases first, so that they are saved by the time that a client can connect.
      Status saved = leases_->mend().and_then([this] { return draining_->mend(); });
      SHUFFLED_TRY(api_->mend_sockets());
      return saved;
    });
  }

  PeerTimeouts peer_timeouts() const { return {config_.peer_timeout, config_.peer_idle_timeout}; }

  // Returns the status page's URL, which is empty if there is none.
  Result<std::string> listen_for_http() {
    if (!config_.http) return "";
    const auto binding = resolve_listen(*config_.http);
    if (!binding) return fail_in("'http'", binding.error());
    auto server = monitor::HttpServer::listen(binding->address);
    if (!server) {
      return fail_in(std::format("'http': cannot listen on {}", binding->address.to_string()),
                     server.error());
    }
    http_ = std::move(*server);
    return std::format("http://{}/", HostPort{binding->reachable_ip, http_->port()}.to_string());
  }

  Status open_leases() {
    auto topology = inventory::load_topology(config_.topology_file);
    if (!topology && !config_.topology_file.empty()) return Failure(topology.error());
    if (!topology) log::warning("{}, so no NIC will be found", topology.error().message);
    inventory_.emplace(inventory::Options{config_.resources, config_.permits, config_.nvml_library,
                                          config_.device_check_interval, config_.device_quarantine},
                       topology.value_or(inventory::Topology()));
    // Beside the socket, where its lock covers it and a wiped data directory does not take it.
    auto leases =
        lease::Keeper::open(run_directory_.file(".leases"), current_boot_id(), inventory_->scan());
    if (!leases) return fail_in("the lease table", leases.error());
    leases_ = std::move(*leases);
    inventory_->watch(std::bind_front(&lease::Keeper::set_devices, leases_.get()));
    return {};
  }

  Status open_store() {
    using std::chrono::seconds;
    const IdleTimeouts timeouts{std::chrono::ceil<seconds>(config_.app_idle_timeout),
                                std::chrono::ceil<seconds>(config_.app_max_idle_timeout)};
    const Quotas quotas{config_.app_memory_quota, config_.user_memory_quota, config_.app_disk_quota,
                        config_.user_disk_quota, config_.most_outputs};
    const DirectoryOptions directories{config_.data_dirs, config_.disk_reserve,
                                       config_.disk_timeout, current_boot_id(),
                                       run_directory_.last_node_id()};
    auto store = Store::open({directories, timeouts, config_.max_mappings, quotas,
                              static_cast<std::uint32_t>(config_.most_partitions),
                              run_directory_.file(".removed"), run_directory_.health()},
                             budget_);
    SHUFFLED_TRY(store);
    store_ = std::move(*store);
    return {};
  }

  // Sets the address in `self`.
  Status listen_for_peers(const Binding& binding, PeerIdentity& self) {
    auto allowed = Subnets::parse(config_.allowed_peers);
    SHUFFLED_TRY(allowed);
    peer_limits_ = {std::move(*allowed), config_.most_peers};
    auto buffers = BufferPool::create(config_.batch_size, budget_);
    SHUFFLED_TRY(buffers);
    buffers_ = std::move(*buffers);
    Door& door = door_.emplace(loops_, *credentials_, config_.disk_threads, binding.interface);
    const auto port =
        door.listen({asio::ip::make_address(binding.address.host), binding.address.port});
    if (!port) {
      return fail_in(std::format("cannot listen on {}", binding.address.to_string()), port.error());
    }
    HostPort advertised = config_.advertise.value_or(HostPort());
    if (advertised.port == 0) advertised.port = *port;
    self.location.address = advertised.to_string();
    if (setup_.wants_rdma()) {
      rails_.start(Rails::of_this_machine(binding.reachable_ip, config_.ucx),
                   {config_.busy_poll, config_.peer_timeout, config_.peer_idle_timeout});
    }
    peer_server_ = std::make_unique<PeerServer>(
        PeerServer::Parts{loops_, disk_, *store_, *buffers_, peer_table_, counters_, peer_limits_,
                          rails_},
        self, peer_timeouts());
    door.start_accepting(std::bind_front(&PeerServer::accept, peer_server_.get()));
    return {};
  }

  // Tasks that are finishing may use these until the loops have stopped.
  const Config& config_;
  const doctor::Setup& setup_;
  Credentials* credentials_;
  Counter chores_ = 0;
  Counter mending_ = 0;
  RunDirectory run_directory_;
  Budget budget_;
  Counters counters_;
  PeerTable peer_table_;
  PeerLimits peer_limits_;
  Rails rails_;
  std::unique_ptr<Store> store_;
  Loops loops_;
  DiskThreads disk_;

  std::unique_ptr<lease::Keeper> leases_;
  std::optional<inventory::Inventory> inventory_;
  std::optional<Door> door_;
  std::unique_ptr<BufferPool> buffers_;
  std::unique_ptr<PeerServer> peer_server_;
  std::optional<PeerClient> peer_client_;
  std::optional<Draining> draining_;
  std::optional<Node> node_;
  std::unique_ptr<ApiServer> api_;
  std::unique_ptr<monitor::HttpServer> http_;
};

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
