#include "daemon/lease/table.h"

#include <algorithm>

#include "daemon/lease/placement.h"

namespace shuffled::lease {
namespace {

// An error travels in gRPC's metadata, which is limited to a few KiB.
constexpr std::size_t kLongestDescription = 1200;

void append(std::string& list, std::string_view item, std::string_view separator = ", ") {
  if (!list.empty()) list += separator;
  list += item;
}

bool wants(const Lease& request, const std::string& resource) {
  return std::ranges::contains(request.wants, resource, &Want::resource);
}

// Whether it would be granted if nobody held anything.
bool fits_when_idle(const Lease& request, const std::vector<Device>& devices,
                    bool counts_withheld) {
  std::vector<Amount> free;
  free.reserve(devices.size());
  for (const Device& device : devices) {
    free.push_back(counts_withheld || device.withheld.empty() ? device.capacity : 0);
  }
  return place(request, devices, free).short_of.empty();
}

}  // namespace

std::string describe_wants(const Lease& request) {
  std::string text;
  for (const Want& want : request.wants) {
    append(text, std::format("{} {}", format_amount(want.amount), want.resource), " and ");
  }
  return text;
}

void Table::set_devices(std::vector<Device> devices) {
  devices_ = std::move(devices);
  used_.assign(devices_.size(), 0);
  for (const Lease& lease : leases_) count(lease, true);
}

Status Table::check(const Lease& request) const {
  for (const Want& want : request.wants) {
    const auto device = std::ranges::find(devices_, want.resource, &Device::resource);
    if (device == devices_.end() && (want.amount > 0 || want.resource != kGpu)) {
      std::set<std::string> names;
      for (const Device& other : devices_) names.insert(other.resource);
      std::string list;
      for (const std::string& name : names) append(list, name);
      return fail(Code::kNotFound, "this node has no resource '{}'; it has {}", want.resource,
                  list.empty() ? "none" : list);
    }
    if (device != devices_.end() && device->is_permits && want.amount % kWhole != 0) {
      return fail(Code::kInvalidArgument, "the permits '{}' come whole, not as {}", want.resource,
                  format_amount(want.amount));
    }
  }
  if (fits_when_idle(request, devices_, /*counts_withheld=*/true)) return {};
  return fail(Code::kFailedPrecondition, "{} can never be granted here: {}",
              describe_wants(request), describe(request));
}

void Table::enqueue(Lease request) { waiters_.emplace_back(std::move(request)); }

void Table::grant_waiters(const std::function<bool(Lease&)>& commit) {
  std::vector<bool> is_blocked(devices_.size());
  std::vector<Amount> free(devices_.size());
  for (auto waiter = waiters_.begin(); waiter != waiters_.end();) {
    for (std::size_t i = 0; i < devices_.size(); ++i) {
      const Device& device = devices_[i];
      const bool is_open = device.withheld.empty() && !is_blocked[i] && used_[i] < device.capacity;
      free[i] = is_open ? device.capacity - used_[i] : 0;
    }
    Placement placement = place(waiter->request, devices_, free);
    if (placement.short_of.empty()) {
      Lease lease = std::move(waiter->request);
      waiter = waiters_.erase(waiter);
      lease.claims = std::move(placement.claims);
      if (commit(lease)) restore(std::move(lease));
      continue;
    }
    waiter->blocks.merge(placement.short_of);
    // One that waits for a device to recover must not leave the healthy ones idle meanwhile.
    if (fits_healthy_devices(waiter->request)) {
      for (std::size_t i = 0; i < devices_.size(); ++i) {
        if (waiter->blocks.contains(devices_[i].resource) &&
            may_use(waiter->request, devices_[i])) {
          is_blocked[i] = true;
        }
      }
    }
    ++waiter;
  }
}

bool Table::fits_healthy_devices(const Lease& request) const {
  return fits_when_idle(request, devices_, /*counts_withheld=*/false);
}

void Table::restore(Lease lease) {
  count(lease, true);
  leases_.push_back(std::move(lease));
}

void Table::remove(const std::string& id) {
  const auto lease = std::ranges::find(leases_, id, &Lease::id);
  if (lease == leases_.end()) {
    waiters_.remove_if([&](const Waiter& waiter) { return waiter.request.id == id; });
    return;
  }
  count(*lease, false);
  leases_.erase(lease);
}

Lease* Table::held(const std::string& id) {
  const auto lease = std::ranges::find(leases_, id, &Lease::id);
  return lease == leases_.end() ? nullptr : &*lease;
}

const Lease* Table::find(const std::function<bool(const Lease&)>& matches) const {
  if (const auto lease = std::ranges::find_if(leases_, matches); lease != leases_.end()) {
    return &*lease;
  }
  const auto waiter = std::ranges::find_if(waiters_, matches, &Waiter::request);
  return waiter == waiters_.end() ? nullptr : &waiter->request;
}

std::size_t Table::count_of(uid_t owner) const {
  return std::ranges::count(leases_, owner, &Lease::owner) +
         std::ranges::count(waiters_, owner, [](const Waiter& one) { return one.request.owner; });
}

std::string Table::describe(const Lease& request) const {
  std::string text;
  std::size_t hidden = 0;
  for (const Device& device : devices_) {
    if (!wants(request, device.resource)) continue;
    if (!may_use(request, device)) {
      ++hidden;
    } else if (text.size() < kLongestDescription) {
      append(text, describe(device), "; ");
    } else if (!text.ends_with("...")) {
      text += "; ...";
    }
  }
  if (hidden > 0) {
    append(text, std::format("the caller's environment hides {} of the GPUs", hidden), "; ");
  }
  return text;
}

std::string Table::describe(const Device& device) const {
  std::string holders;
  std::size_t count = 0;
  for (const Lease& lease : leases_) {
    for (const Claim& claim : lease.claims) {
      if (find_device(devices_, claim.resource, claim.device) != &device || ++count > 3) continue;
      const std::string who =
          lease.process ? std::format("pid {}", lease.process->pid) : "lease " + lease.id;
      append(holders,
             std::format("{} of uid {} holds {}", who, lease.owner, format_amount(claim.amount)));
    }
  }
  if (count > 3) append(holders, std::format("and {} more hold some", count - 3));
  if (!device.withheld.empty()) append(holders, "withheld as " + device.withheld);
  const std::string name =
      device.is_permits ? format_amount(device.capacity) + " permits" : device.id;
  return std::format("{} {} ({})", device.resource, name, holders.empty() ? "free" : holders);
}

void Table::count(const Lease& lease, bool is_held) {
  for (const Claim& claim : lease.claims) {
    if (const Device* device = find_device(devices_, claim.resource, claim.device)) {
      Amount& used = used_[device - devices_.data()];
      used = is_held ? used + claim.amount : used - claim.amount;
    }
  }
}

}  // namespace shuffled::lease
