#include "daemon/transport/rails.h"

#include <unistd.h>

#include <algorithm>

#include "daemon/base/log.h"
#include "daemon/transport/subnets.h"

namespace shuffled {
namespace {

using namespace std::chrono_literals;

std::optional<RailPlan> plan_rail(const RdmaPort& port, const Machine& machine,
                                  const std::string& listen_ip, const UcxSettings& chosen) {
  const bool is_efa = port.fabric == RdmaPort::Fabric::kEfa;
  const auto tls = chosen.find("TLS");
  RailPlan plan{port.name,
                "",
                {{"NET_DEVICES", port.name},
                 {"TLS", tls != chosen.end() ? tls->second
                         : is_efa            ? "srd"
                                             : "rc"}},
                /*can_sleep=*/!is_efa};
  const auto [use, address] = machine.use_of(port, listen_ip);
  const bool is_roce = port.fabric == RdmaPort::Fabric::kRoce;
  if (use == nullptr) return is_roce ? std::nullopt : std::optional(plan);
  plan.network = subnet_of(address->ip, address->prefix_length);
  if (is_roce && !chosen.contains("IB_GID_INDEX") && !chosen.contains("IB_ROCE_SUBNETS")) {
    plan.settings["IB_GID_INDEX"] = std::to_string(use->number);
  } else if (!is_roce && !chosen.contains("IB_PKEY")) {
    plan.settings["IB_PKEY"] = std::format("{:#x}", use->number);
  }
  return plan;
}

}  // namespace

std::vector<RailPlan> plan_rails(const Machine& machine, const std::string& listen_ip,
                                 const UcxSettings& chosen) {
  std::vector<RailPlan> plans;
  for (const RdmaPort& port : machine.rdma_ports) {
    if (!port.is_active() || port.verbs_file.empty() || !may_use_port(chosen, port.name) ||
        ::access((machine.device_files / port.verbs_file).c_str(), R_OK | W_OK) != 0) {
      continue;
    }
    if (auto plan = plan_rail(port, machine, listen_ip, chosen)) plans.push_back(std::move(*plan));
  }
  return plans;
}

// A close look is costly, so it follows only a change. It is repeated, since GIDs lag addresses.
Rails::Survey Rails::of_this_machine(std::string listen_ip, UcxSettings chosen) {
  return [listen_ip = std::move(listen_ip), chosen = std::move(chosen), glance = Machine(),
          machine = Machine(), looks = 0]() mutable {
    if (const Machine now = Machine::current(/*with_uses=*/false);
        std::exchange(glance, now) != now)
      looks = 3;
    if (looks > 0) machine = Machine::current();
    looks = std::max(0, looks - 1);
    return plan_rails(machine, listen_ip, chosen);
  };
}

void Rails::start(Survey survey, RailOptions options) {
  follow(survey(), options);
  surveyor_.emplace("rails", 2s,
                    [this, survey = std::move(survey), options] { follow(survey(), options); });
}

void Rails::stop() {
  surveyor_.reset();
  {
    const Lock lock(mutex_);
    for (const auto& [port, slot] : std::exchange(slots_, {})) {
      if (slot.rail) slot.rail->close(1s);
    }
  }
  wait_for_zero(unfinished_);
}

void Rails::follow(const std::vector<RailPlan>& plans, RailOptions options) {
  const Lock lock(mutex_);
  std::erase_if(slots_, [&](const auto& entry) {
    const auto& [port, slot] = entry;
    if (std::ranges::contains(plans, slot.plan)) return false;
    if (!slot.rail) return true;
    log::warning("RDMA port {} is down or has changed, so it is given up for now", port);
    slot.rail->close(3s);
    return true;
  });
  for (const RailPlan& plan : plans) {
    Slot& slot = slots_.try_emplace(plan.port, plan, nullptr, "it is being opened").first->second;
    if (slot.rail || Clock::now() < slot.next_attempt) continue;
    mutex_.unlock();
    auto rail =
        Rail::open(loops_.try_emplace(plan.port, "rail").first->second, plan, options, unfinished_);
    mutex_.lock();
    if (rail) log::info("RDMA port {} is in use", plan.port);
    slot = {plan, rail.value_or(nullptr), rail ? "" : rail.error().message, Clock::now() + 30s};
  }
}

std::vector<std::shared_ptr<Rail>> Rails::open() const {
  const Lock lock(mutex_);
  std::vector<std::shared_ptr<Rail>> rails;
  for (const auto& [port, slot] : slots_) {
    if (slot.rail) rails.push_back(slot.rail);
  }
  return rails;
}

// On a routed fabric no two nodes share a subnet, and then the order decides alone.
std::shared_ptr<Rail> Rails::facing(const std::string& network, std::size_t rank) const {
  auto rails = open();
  const auto is_elsewhere = [&](const auto& rail) { return rail->plan().network != network; };
  if (!std::ranges::all_of(rails, is_elsewhere)) std::erase_if(rails, is_elsewhere);
  return rails.empty() ? nullptr : rails[rank % rails.size()];
}

std::map<std::string, std::string> Rails::problems() const {
  const Lock lock(mutex_);
  std::map<std::string, std::string> problems;
  for (const auto& [port, slot] : slots_) problems[port] = slot.problem;
  return problems;
}

}  // namespace shuffled
