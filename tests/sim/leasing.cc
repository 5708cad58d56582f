#include "tests/sim/leasing.h"

#include "daemon/api/lease_calls.h"
#include "tests/sim/client.h"

namespace shuffled::sim {
namespace {

using std::chrono::milliseconds;

void show_process(const Machine& machine, pid_t pid, char state, Time start) {
  machine.show(std::format("/proc/{}/stat", pid),
               std::format("{} (job) {} 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 1 0 {} 0\n", pid, state,
                           start / 10ms));
}

void add_want(v1::AcquireRequest& request, const std::string& resource, const std::string& amount) {
  v1::Want& want = *request.add_wants();
  want.set_resource(resource);
  want.set_amount(amount);
}

v1::AcquireRequest request_of(const Caller& program) {
  v1::AcquireRequest request;
  request.set_token(std::format("{:016}", program.pid));
  return request;
}

template <typename Request, typename Response>
Result<Response> ask(Machine& machine, Caller caller, Front::Unary<Request, Response> handler,
                     const Request& request, Time deadline = kNever) {
  caller.connected_at_ms = machine.uptime() / 1ms;
  return machine.front.ask(caller, handler, request, deadline, /*is_for_leases=*/true);
}

}  // namespace

Caller Leasing::start_program(Machine& machine) {
  const Caller program = cluster_.caller(1000 + dice().below(2), ++last_pid_);
  show_process(machine, program.pid, 'S', 1s);
  return program;
}

// It is left as a zombie, or another process gets its pid.
void Leasing::end_program(Machine& machine, const Caller& program) {
  dice().one_in(2) ? show_process(machine, program.pid, 'Z', 1s)
                   : show_process(machine, program.pid, 'S', machine.uptime() + 10ms);
}

void Leasing::run_a_holder() {
  Machine& machine = cluster_.any_machine();
  const std::uint64_t boot = machine.boots();
  const Caller program = start_program(machine);
  v1::AcquireRequest request = request_of(program);
  if (!dice().one_in(4)) add_want(request, "gpu", dice().pick(std::array{"1/3", "0.5", "1", "2"}));
  if (request.wants().empty() || dice().one_in(3)) {
    add_want(request, "slots", std::to_string(dice().between(1, 3)));
  }
  if (dice().one_in(3)) request.set_ttl_ms(dice().spread(200, 4000));
  request.set_wait(!dice().one_in(4));
  if (dice().one_in(2)) request.set_timeout_ms(dice().spread(10, 4000));

  for (int tries = 0; tries < 4 && machine.boots() == boot; ++tries) {
    const Time asked_at = now();
    const auto lease = ask(machine, program, calls::acquire, request,
                           dice().one_in(8) ? now() + dice().spread(10us, 1s) : kNever);
    trace("lease for {} on {}: {}", program.pid, machine.name,
          lease ? lease->lease_id() : lease.error().message);
    ++cluster_.counts[std::format("lease {}", lease ? "OK" : name_of(lease.error().code))];
    if (lease) {
      const Time until = request.has_ttl_ms() ? asked_at + milliseconds(request.ttl_ms()) : kNever;
      const auto held = held_.insert(held_.end(), {&machine, boot, *lease, until});
      check_capacity(machine);
      hold(machine, program, request, *held);
      held_.erase(held);
      break;
    }
    // A lease that is not renewed can run out before its holder hears of it.
    require(is_passing(lease.error()) || lease.error().message.contains("cannot save") ||
                (request.has_ttl_ms() && lease.error().code == Code::kAborted),
            "a lease was refused: {}", lease.error().message);
    scheduler->sleep(dice().spread(1ms, 1s));
  }
  if (dice().one_in(2)) {
    v1::ReleaseRequest release;
    release.set_token(request.token());
    std::ignore = ask(machine, program, calls::release, release);
  }
  end_program(machine, program);
}

void Leasing::hold(Machine& machine, const Caller& program, const v1::AcquireRequest& request,
                   Held& held) {
  v1::RenewLeaseRequest renewal;
  renewal.set_lease_id(held.lease.lease_id());
  v1::ReleaseRequest theft;
  theft.set_lease_id(held.lease.lease_id());
  for (std::uint64_t turns = dice().below(4); turns > 0; --turns) {
    scheduler->sleep(dice().spread(20ms, 3s));
    if (dice().one_in(4)) {
      const auto stolen = ask(machine, cluster_.caller(2000), calls::release, theft);
      require(!stolen || !stolen->released(), "another user has released a lease");
    }
    const Time asked_at = now();
    const auto renewed = ask(machine, program, calls::renew_lease, renewal);
    if (machine.boots() != held.boot || now() >= held.until) return;
    require(renewed || is_passing(renewed.error()), "lease {} was taken from its holder",
            held.lease.lease_id());
    if (renewed && request.has_ttl_ms()) held.until = asked_at + milliseconds(request.ttl_ms());
  }
}

void Leasing::check_capacity(const Machine& machine) const {
  std::map<std::string, lease::Amount> used;
  for (const Held& held : held_) {
    if (held.machine != &machine || held.boot != machine.boots() || held.until <= now()) continue;
    for (const v1::GrantedDevice& device : held.lease.devices()) {
      used[device.id()] += lease::parse_amount(device.amount()).value();
    }
  }
  for (const lease::Device& device : devices_of_a_machine()) {
    require(used[device.id] <= device.capacity, "{} of {} is leased {} times", device.id,
            machine.name, lease::format_amount(used[device.id]));
  }
}

void Leasing::take_everything(Machine& machine) {
  const Caller program = start_program(machine);
  v1::AcquireRequest request = request_of(program);
  add_want(request, "gpu", "2");
  add_want(request, "slots", "3");
  request.set_wait(true);
  request.set_timeout_ms(10'000);
  const auto lease = ask(machine, program, calls::acquire, request);
  if (!lease) violation("a dead holder's lease has not come back: " + lease.error().message);
  end_program(machine, program);
}

}  // namespace shuffled::sim
