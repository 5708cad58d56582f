// The one allocation table: who holds what, and who is next. It does no I/O.
#pragma once

#include <functional>
#include <list>
#include <set>
#include <string>
#include <vector>

#include "daemon/lease/device.h"
#include "daemon/lease/lease.h"

namespace shuffled::lease {

struct Waiter {
  Lease request;
  // The resources that it has ever been short of. Later requests get none of their devices that it
  // could use, so it cannot starve. It does not hold up the resources that it has not waited for.
  std::set<std::string> blocks;
};

class Table {
 public:
  // Claims on a device that is gone or withheld stay, and count again when it returns.
  void set_devices(std::vector<Device> devices);

  // Fails if the request could not be granted even with every device free and healthy.
  Status check(const Lease& request) const;

  void enqueue(Lease request);
  // Grants what can be granted, in order. `commit` sees each grant first, and drops it with false.
  void grant_waiters(const std::function<bool(Lease&)>& commit);
  void restore(Lease lease);
  // Whether it is held or waiting.
  void remove(const std::string& id);

  Lease* held(const std::string& id);
  // These look among the held and the waiting.
  const Lease* find(const std::function<bool(const Lease&)>& matches) const;
  std::size_t count_of(uid_t owner) const;

  const std::vector<Device>& devices() const { return devices_; }
  const std::list<Lease>& leases() const { return leases_; }
  const std::list<Waiter>& waiters() const { return waiters_; }
  // One amount for each device.
  const std::vector<Amount>& used() const { return used_; }

  // What there is of the resources that a request wants, and who holds it.
  std::string describe(const Lease& request) const;

 private:
  bool fits_healthy_devices(const Lease& request) const;
  void count(const Lease& lease, bool is_held);
  std::string describe(const Device& device) const;

  std::vector<Device> devices_;
  std::vector<Amount> used_;
  std::list<Lease> leases_;
  std::list<Waiter> waiters_;
};

// "2 gpu and 1/3 nic".
std::string describe_wants(const Lease& request);

}  // namespace shuffled::lease
