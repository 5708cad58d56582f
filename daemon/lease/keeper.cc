#include "daemon/lease/keeper.h"

#include <algorithm>

#include "common/random.h"
#include "daemon/base/log.h"
#include "daemon/lease/process.h"

namespace shuffled::lease {
namespace {

using namespace std::chrono_literals;

// Held and waiting together. They bound the table's memory, and the time that one pass takes.
constexpr std::size_t kMostLeases = 4096;
constexpr std::size_t kMostLeasesOfOneUser = 2048;
// Polling works on every kernel, and holds no descriptor for a holder.
constexpr auto kWatchInterval = 200ms;

Status check_owner(const Lease& lease, uid_t caller, bool is_administrator) {
  if (lease.owner == caller || is_administrator) return {};
  return fail(Code::kPermissionDenied, "lease {} belongs to uid {}", lease.id, lease.owner);
}

}  // namespace

Keeper::Keeper(const std::filesystem::path& file, std::string boot_id)
    : journal_(file, std::move(boot_id)) {}

Result<std::unique_ptr<Keeper>> Keeper::open(const std::filesystem::path& file, std::string boot_id,
                                             std::vector<Device> devices) {
  auto keeper = std::make_unique<Keeper>(file, std::move(boot_id));
  auto saved = keeper->journal_.load();
  SHUFFLED_TRY(saved);
  keeper->table_.set_devices(std::move(devices));
  for (Lease& lease : *saved) {
    // Its holder could not renew it while the daemon was down.
    lease.renewed = Clock::now();
    if (!lease.process || is_alive(*lease.process)) keeper->table_.restore(std::move(lease));
  }
  // A full file system must not keep outputs from being served. Grants fail until mend() works.
  std::ignore = keeper->journal_.rewrite(keeper->table_.leases());
  keeper->loop_.run_and_wait([&] { keeper->grant_waiters(); });
  return keeper;
}

Keeper::~Keeper() {
  loop_.run_and_wait([](Keeper& self) -> Task<> {
    self.is_stopping_ = true;
    self.pause_.notify_all();
    Signal turn(self.loop_);
    while (self.is_watching_) co_await turn.wait_until(Clock::now() + 1ms);
  }(*this));
}

Status Keeper::mend() {
  Status saved;
  loop_.run_and_wait([&] {
    if (!journal_.is_current()) saved = journal_.rewrite(table_.leases());
  });
  return saved;
}

void Keeper::set_devices(std::vector<Device> devices) {
  loop_.post([this, devices = std::move(devices)] mutable {
    table_.set_devices(std::move(devices));
    grant_waiters();
  });
}

Task<Result<Lease>> Keeper::acquire(Lease request, std::optional<Deadline> deadline,
                                    Cancellation& cancellation) {
  SHUFFLED_CHECK(loop_.is_current());
  const auto id = admit(std::move(request));
  SHUFFLED_CO_TRY(id);
  Call call{Signal(loop_)};
  const auto entry = calls_.emplace(*id, &call);
  const auto is_waiting = [&] { return !call.failure && table_.held(*id) == nullptr; };
  grant_waiters();
  // A command that has just exited must not fail the next. Waiters can leave that to the watch.
  if (is_waiting() && (!deadline || Clock::now() - last_reaped_ > 10ms)) reap();

  cancellation.on_cancel([&] { call.changed.notify_all(); });
  for (bool has_time = deadline.has_value();
       has_time && is_waiting() && !cancellation.is_cancelled();) {
    has_time = co_await call.changed.wait_until(deadline.value_or(Deadline()));
  }
  cancellation.on_cancel(nullptr);
  calls_.erase(entry);

  if (call.failure) co_return Failure(*call.failure);
  if (Lease* lease = table_.held(*id)) {
    lease->renewed = Clock::now();
    co_return *lease;
  }
  const Failure refusal = why_not_granted(*id, cancellation.is_cancelled() ? Code::kCancelled
                                               : deadline ? Code::kDeadlineExceeded
                                                          : Code::kResourceExhausted);
  if (!calls_.contains(*id)) {
    table_.remove(*id);
    grant_waiters();
  }
  co_return refusal;
}

Result<bool> Keeper::release(const std::string& id, uid_t caller, bool is_administrator) {
  const Lease* lease = table_.find([&](const Lease& one) { return one.id == id; });
  if (lease == nullptr) return false;
  SHUFFLED_TRY(check_owner(*lease, caller, is_administrator));
  end(id, "it was released");
  grant_waiters();
  return true;
}

bool Keeper::release_by_token(const std::string& token, uid_t caller) {
  const Lease* lease = find_by_token(token, caller);
  return lease != nullptr && release(std::string(lease->id), caller, false).value_or(false);
}

Status Keeper::renew(const std::string& id, uid_t caller, bool is_administrator) {
  Lease* lease = table_.held(id);
  if (lease == nullptr)
    return fail(Code::kNotFound, "there is no lease '{:.40}'; it may have ended", id);
  SHUFFLED_TRY(check_owner(*lease, caller, is_administrator));
  lease->renewed = Clock::now();
  return {};
}

void Keeper::reap() {
  last_reaped_ = Clock::now();
  std::map<Process, bool> lives;
  const auto has_died = [&](const Process& process) {
    const auto [known, is_new] = lives.try_emplace(process);
    if (is_new) known->second = is_alive(process);
    return !known->second;
  };
  std::vector<std::pair<std::string, std::string_view>> ended;
  for (const Lease& lease : table_.leases()) {
    if (lease.process ? has_died(*lease.process) : last_reaped_ - lease.renewed > lease.ttl) {
      ended.emplace_back(lease.id, lease.process ? "its process has exited" : "it was not renewed");
    }
  }
  for (const Waiter& waiter : table_.waiters()) {
    if (waiter.request.process && has_died(*waiter.request.process)) {
      ended.emplace_back(waiter.request.id, "its process has exited");
    }
  }
  for (const auto& [id, reason] : ended) end(id, reason);
  if (!ended.empty()) grant_waiters();
}

Result<std::string> Keeper::admit(Lease request) {
  if (const Lease* known = find_by_token(request.token, request.owner)) {
    if (known->wants == request.wants && known->process == request.process) return known->id;
    return fail(Code::kInvalidArgument, "the token is that of lease {}, which is for {}", known->id,
                describe_wants(*known));
  }
  SHUFFLED_TRY(table_.check(request));
  if (table_.leases().size() + table_.waiters().size() >= kMostLeases ||
      table_.count_of(request.owner) >= kMostLeasesOfOneUser) {
    return fail(Code::kResourceExhausted,
                "a user may have {} leases and waiting requests, and all users {}",
                kMostLeasesOfOneUser, kMostLeases);
  }
  std::string id = request.id = random_hex(8);
  request.since = Clock::now();
  table_.enqueue(std::move(request));
  return id;
}

const Lease* Keeper::find_by_token(const std::string& token, uid_t owner) const {
  return table_.find([&](const Lease& one) { return one.owner == owner && one.token == token; });
}

Failure Keeper::why_not_granted(const std::string& id, Code code) const {
  const auto& waiters = table_.waiters();
  const auto waiter =
      std::ranges::find(waiters, id, [](const Waiter& one) { return one.request.id; });
  SHUFFLED_CHECK(waiter != waiters.end());
  const auto ahead = std::count_if(waiters.begin(), waiter, [&](const Waiter& earlier) {
    return std::ranges::find_first_of(earlier.blocks, waiter->blocks) != earlier.blocks.end();
  });
  return fail(code, "{} {}: {}{}", describe_wants(waiter->request),
              code == Code::kDeadlineExceeded ? "did not come free in time" : "is not free",
              table_.describe(waiter->request),
              ahead > 0 ? std::format("; requests ahead in the queue: {}", ahead) : "");
}

void Keeper::grant_waiters() {
  table_.grant_waiters([this](Lease& lease) {
    lease.since = lease.renewed = Clock::now();
    const Status saved = journal_.record_grant(lease, table_.leases());
    if (saved) {
      log::debug("lease {} of uid {} has {}", lease.id, lease.owner, describe_wants(lease));
      wake(lease.id, std::nullopt);
    } else {
      wake(lease.id,
           make_error(Code::kInternal, "cannot save the lease: " + saved.error().message));
    }
    return saved.has_value();
  });
  if (!is_watching_ && !is_stopping_) {
    is_watching_ = true;
    loop_.spawn(watch_holders());
  }
}

void Keeper::end(const std::string& id, std::string_view reason) {
  log::debug("lease {} has ended: {}", id, reason);
  const bool was_held = table_.held(id) != nullptr;
  table_.remove(id);
  wake(id, make_error(Code::kAborted, std::format("the request has ended: {}", reason)));
  if (!was_held) return;
  // The file is rewritten before the next grant, so a failure here can only keep a device too long.
  if (const Status saved = journal_.record_release(id, table_.leases()); !saved) {
    log::warning("cannot save the lease table: {}", saved.error().message);
  }
}

void Keeper::wake(const std::string& id, const std::optional<Error>& failure) {
  for (auto [entry, last] = calls_.equal_range(id); entry != last; ++entry) {
    entry->second->failure = failure;
    entry->second->changed.notify_all();
  }
}

Task<> Keeper::watch_holders() {
  while (!is_stopping_ && !(table_.leases().empty() && table_.waiters().empty())) {
    co_await pause_.wait_until(Clock::now() + kWatchInterval);
    reap();
  }
  is_watching_ = false;
}

}  // namespace shuffled::lease
