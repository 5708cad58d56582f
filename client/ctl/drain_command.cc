#include <iostream>
#include <thread>

#include "client/ctl/descriptions.h"
#include "client/ctl/show.h"
#include "common/text.h"

namespace shuffled::ctl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostAppsNamed = 20;

std::string names_of(const v1::SetDrainingResponse& state) {
  std::string names;
  for (int i = 0; i < std::min(state.apps_size(), kMostAppsNamed); ++i) {
    names += std::format("{}'{}'", i == 0 ? "" : ", ", state.apps(i).name());
  }
  const int more = state.apps_size() - kMostAppsNamed;
  return more > 0 ? std::format("{} and {} more", names, more) : names;
}

std::string describe(const v1::SetDrainingResponse& state) {
  if (!state.draining()) return "The node is not draining.\n";
  return state.apps().empty() ? "The node is drained.\n" : describe_apps(state.apps());
}

}  // namespace

Status run_drain(const Settings& settings, const Drain& drain) {
  const Clock::time_point deadline = Clock::now() + drain.timeout;
  Settings patient = settings;
  const auto ask = [&](std::optional<bool> draining) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    return connect(within(patient, std::max(left, std::chrono::milliseconds(1))))
        .and_then([&](const client::Client& client) { return client.set_draining(draining); });
  };
  auto state = ask(!drain.undo);
  // A daemon that goes from here on is restarting.
  patient.retry_was_given = true;
  for (int left = 0; state && state->draining() && !state->apps().empty();) {
    if (Clock::now() >= deadline) break;
    if (std::exchange(left, state->apps_size()) != state->apps_size() && !settings.json) {
      std::cerr << std::format("shuffle-ctl: waiting for {}\n", printable(names_of(*state)));
    }
    std::this_thread::sleep_until(
        std::min(deadline, Clock::now() + std::chrono::milliseconds(250)));
    state = ask(std::nullopt);
  }
  SHUFFLED_TRY(show(settings, state, describe));
  if (drain.undo) return {};
  if (!state->draining()) return fail(Code::kAborted, "the drain was undone meanwhile");
  if (state->apps().empty()) return {};
  return fail(Code::kDeadlineExceeded,
              "after {}, the drain still waits for {}; it stays on until `drain --undo`",
              format_duration(drain.timeout), names_of(*state));
}

}  // namespace shuffled::ctl
