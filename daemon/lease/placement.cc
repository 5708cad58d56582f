#include "daemon/lease/placement.h"

#include <algorithm>
#include <tuple>

namespace shuffled::lease {
namespace {

class Chooser {
 public:
  Chooser(const Lease& request, std::span<const Device> devices, std::span<const Amount> free)
      : request_(request), devices_(devices), free_(free.begin(), free.end()) {
    for (const Want& want : request.wants) {
      if (want.resource == kNic && want.amount > 0) {
        nic_share_ = std::min({nic_share_.value_or(kWhole), want.amount, kWhole});
      }
    }
  }

  bool take(const Want& want, std::vector<Claim>& claims) {
    for (Amount left = want.amount; left > 0;) {
      const std::optional<std::size_t> best = best_for(want.resource, left);
      if (!best) return false;
      const Device& device = devices_[*best];
      const Amount share = share_of(device, left);
      claims.emplace_back(device.resource, device.id, share);
      free_[*best] = device.is_permits ? free_[*best] - share : 0;
      left -= share;
      if (device.resource == kGpu) add_gpu(device);
      if (device.resource == kNic) ++nics_;
    }
    return true;
  }

 private:
  using Rank = std::tuple<Distance, Amount, Distance>;

  static Amount share_of(const Device& device, Amount wanted) {
    return device.is_permits ? wanted : std::min(wanted, kWhole);
  }

  std::optional<std::size_t> best_for(const std::string& resource, Amount wanted) const {
    std::optional<std::pair<Rank, std::size_t>> best;
    for (std::size_t i = 0; i < devices_.size(); ++i) {
      const Device& device = devices_[i];
      if (device.resource != resource || free_[i] < share_of(device, wanted) ||
          !may_use(request_, device)) {
        continue;
      }
      const std::pair candidate(rank(i), i);
      if (!best || candidate < *best) best = candidate;
    }
    return best.transform([](const auto& found) { return found.second; });
  }

  Rank rank(std::size_t i) const {
    const Device& device = devices_[i];
    if (device.resource == kNic) {
      // Each GPU in turn gets a NIC.
      const Device nowhere;
      return {distance(gpus_.empty() ? nowhere : *gpus_[nics_ % gpus_.size()], device), free_[i],
              Distance()};
    }
    if (device.resource != kGpu) return {Distance(), free_[i], Distance()};
    const auto nic = nearest_free_nic(device);
    return {nic ? distance(device, devices_[*nic]) : Distance(), free_[i],
            gpus_.empty() ? Distance() : distance(*gpus_.front(), device)};
  }

  std::optional<std::size_t> nearest_free_nic(const Device& gpu) const {
    std::optional<std::size_t> nearest;
    for (std::size_t i = 0; nic_share_ && i < devices_.size(); ++i) {
      if (devices_[i].resource == kNic && free_[i] >= *nic_share_ && !spoken_for_.contains(i) &&
          (!nearest || distance(gpu, devices_[i]) < distance(gpu, devices_[*nearest]))) {
        nearest = i;
      }
    }
    return nearest;
  }

  // The next GPU is then one that has a NIC of its own, if this request will take a second.
  void add_gpu(const Device& gpu) {
    gpus_.push_back(&gpu);
    if (const auto nic = nearest_free_nic(gpu)) spoken_for_.insert(*nic);
    std::size_t nics_wanted = 0;
    for (const Want& want : request_.wants) {
      if (want.resource == kNic) nics_wanted += (want.amount + kWhole - 1) / kWhole;
    }
    if (gpus_.size() >= nics_wanted) nic_share_.reset();
  }

  const Lease& request_;
  std::span<const Device> devices_;
  std::vector<Amount> free_;
  // The least of a NIC that is wanted, while the choice of GPUs should look to NICs.
  std::optional<Amount> nic_share_;
  std::set<std::size_t> spoken_for_;
  std::vector<const Device*> gpus_;
  std::size_t nics_ = 0;
};

}  // namespace

bool may_use(const Lease& request, const Device& device) {
  return device.resource != kGpu || !request.confined_to ||
         std::ranges::contains(*request.confined_to, device.id);
}

Placement place(const Lease& request, std::span<const Device> devices,
                std::span<const Amount> free) {
  // A device that fits a large want fits a small one too, so with the largest first, no choice can
  // spoil a later one. GPUs come before the NICs that should be near them.
  std::vector<Want> wants = request.wants;
  std::ranges::stable_sort(wants, std::greater(), [](const Want& want) {
    return std::pair(want.resource == kGpu, want.amount);
  });
  Placement placement;
  Chooser chooser(request, devices, free);
  for (const Want& want : wants) {
    if (!chooser.take(want, placement.claims)) placement.short_of.insert(want.resource);
  }
  return placement;
}

}  // namespace shuffled::lease
