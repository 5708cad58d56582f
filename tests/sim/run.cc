#include "tests/sim/run.h"

#include "tests/sim/faults.h"
#include "tests/sim/jobs.h"
#include "tests/sim/leasing.h"

namespace shuffled::sim {
namespace {

constexpr Time kStorm = 40s;
// For whatever must happen once the faults have stopped.
constexpr Time kPatience = 60s;

class Run {
 public:
  explicit Run(Process& clients) : clients_(clients) {
    for (std::size_t count = dice().between(2, 4); cluster.machines.size() < count;) {
      cluster.machines.emplace_back(cluster.machines.size(), cluster.network);
    }
    for (const Tenant& tenant : model_.tenants) model_.new_shuffle(tenant);
  }

  void direct() {
    for (std::uint64_t count = dice().between(3, 8); count > 0; --count) {
      repeat([this] { use_shuffles(); });
    }
    for (std::uint64_t count = dice().between(1, 5); count > 0; --count) {
      repeat([this] { leasing_.run_a_holder(); });
    }
    faults_.strike_until(kStorm);

    trace("THE FAULTS HAVE STOPPED");
    wait_until("every call returns", [this] { return clients_.threads == 1; });
    recover();
    cluster.must_work = true;
    check_what_is_stored();
    scheduler->sleep(1s);
    for (Machine& machine : cluster.machines) {
      wait_until("merging ends", [&] { return !machine.is_merging(); });
      machine.check_mappings();
      leasing_.take_everything(machine);
    }
    remove_everything();
    check_new_work();
    remove_everything();
    check_idle();
  }

  Cluster cluster;

 private:
  void repeat(std::function<void()> job) {
    scheduler->start(clients_, [job, pause = dice().spread(300ms, 3s)] {
      while (now() < kStorm) {
        job();
        scheduler->sleep(dice().spread(pause / 8, pause));
      }
    });
  }

  void use_shuffles() {
    // Mostly a recent one, so that publishes, fetches and removals meet.
    const std::size_t count = model_.shuffles.size();
    ModelShuffle& shuffle = model_.shuffles[count - dice().spread(1, count)];
    const std::uint64_t choice = dice().below(100);
    if (choice < 40) {
      ModelShuffle& live =
          shuffle.is_being_removed ? model_.new_shuffle(dice().pick(model_.tenants)) : shuffle;
      // Few map ids, so that attempts race for them.
      publish(cluster, model_.new_attempt(live, cluster.any_machine(), dice().below(12)));
    } else if (choice < 45 || shuffle.attempts.empty()) {
      send_nonsense(cluster);
    } else if (choice < 48) {
      remove(cluster, shuffle);
    } else if (const Attempt& one = dice().pick(shuffle.attempts); choice < 52 && one.output) {
      intrude(cluster, one);
    } else {
      fetch(cluster, some_of(shuffle));
    }
  }

  // Mostly those that must be there, since a fetch ends at the first that is not.
  static std::vector<const Attempt*> some_of(const ModelShuffle& shuffle) {
    std::vector<const Attempt*> chosen{&dice().pick(shuffle.attempts)};
    for (std::uint64_t count = dice().spread(1, 32); count > 0; --count) {
      const Attempt& attempt = dice().pick(shuffle.attempts);
      if (!attempt.may_be_gone()) chosen.insert(chosen.begin(), &attempt);
    }
    if (dice().one_in(2)) {
      std::ranges::stable_sort(chosen, {}, [](const Attempt* one) { return one->machine.name; });
    }
    return chosen;
  }

  static void wait_until(std::string_view what, const std::function<bool()>& holds) {
    for (const Time deadline = now() + kPatience; !holds(); scheduler->sleep(50ms)) {
      require(now() < deadline, "it is not true that {} once the faults have stopped", what);
    }
  }

  static void restart(Machine& machine) {
    const Process* old = machine.daemon();
    machine.stop_daemon();
    wait_until("a daemon restarts",
               [&] { return machine.daemon() != old && machine.front.node() != nullptr; });
  }

  // A directory that was left out comes back only with a restart.
  void recover() {
    scheduler->sleep(12s);
    for (Machine& machine : cluster.machines) {
      wait_until("every daemon serves", [&] { return machine.front.node() != nullptr; });
      if (machine.troubles.has(kImpaired)) restart(machine);
    }
    scheduler->sleep(2 * kPeerTimeout);
  }

  void check_what_is_stored() {
    for (const ModelShuffle& shuffle : model_.shuffles) {
      std::vector<const Attempt*> safe;
      for (const Attempt& attempt : shuffle.attempts) {
        if (!attempt.may_be_gone()) {
          safe.push_back(&attempt);
        } else if (!attempt.commits.empty()) {
          fetch(cluster, {&attempt});
        }
      }
      cluster.counts["outputs that had to survive"] += safe.size();
      if (!safe.empty()) fetch(cluster, safe);
    }
  }

  void check_new_work() {
    ModelShuffle& shuffle = model_.new_shuffle(model_.tenants[0]);
    shuffle.partition_count = 1;
    std::vector<const Attempt*> outputs;
    for (Machine& machine : cluster.machines) {
      Attempt& attempt = model_.new_attempt(shuffle, machine, 0);
      publish(cluster, attempt);
      outputs.push_back(&attempt);
    }
    for (std::size_t round = 0; round < 2 * outputs.size(); ++round) fetch(cluster, outputs);
  }

  void remove_everything() {
    std::vector<Tenant> tenants(model_.tenants.begin(), model_.tenants.end());
    tenants.push_back(intruder());
    for (Machine& machine : cluster.machines) {
      for (const Tenant& tenant : tenants) {
        v1::RemoveRequest request;
        *request.mutable_app() = tenant.app();
        const auto done =
            machine.front.ask(cluster.caller(tenant.uid), calls::remove, request, kNever);
        if (!done) violation("a removal failed: " + done.error().message);
      }
    }
    scheduler->sleep(2s);
  }

  // Its chores come and go, so it is looked at until it has stood still.
  static std::string holdings_at_rest(Machine& machine) {
    std::string seen;
    int times = 0;
    wait_until("a daemon comes to rest", [&] {
      const std::string holdings = machine.holdings();
      times = holdings == std::exchange(seen, holdings) ? times + 1 : 0;
      return times == 3;
    });
    return seen;
  }

  void check_idle() {
    scheduler->sleep(kPeerIdleTimeout + kPeerTimeout);
    for (Machine& machine : cluster.machines) {
      const std::string used = holdings_at_rest(machine);
      restart(machine);
      const std::string fresh = holdings_at_rest(machine);
      require(used == fresh && used.contains(" 0 apps, 0 segments"),
              "an idle {} holds {}; restarted, it holds {}", machine.name, used, fresh);
    }
  }

  Process& clients_;
  Model& model_ = cluster.model;
  Leasing leasing_{cluster};
  Faults faults_{cluster};
};

}  // namespace

Report run(std::uint64_t seed, bool shows_log) {
  scheduler = new Scheduler(seed, shows_log);
  Process& clients = scheduler->new_process({.name = "client"});
  auto* run = new Run(clients);
  scheduler->start(clients, [run] {
    run->direct();
    scheduler->stop();
  });
  scheduler->run();
  return {scheduler->digest(), run->cluster.counts};
}

}  // namespace shuffled::sim
