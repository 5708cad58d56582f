#include <algorithm>
#include <thread>

#include "client/ctl/commands.h"

namespace shuffled::ctl {

using namespace std::chrono_literals;

Result<client::Client> connect(const Settings& settings) {
  using Clock = std::chrono::steady_clock;
  client::Options options = settings.client;
  const Clock::time_point deadline =
      Clock::now() + std::min<std::chrono::milliseconds>(
                         options.retry_for, settings.retry_was_given ? options.retry_for : 2s);
  for (;; std::this_thread::sleep_for(20ms)) {
    auto client = client::Client::connect(options);
    if (client || client.error().code != Code::kUnavailable || Clock::now() >= deadline) {
      return client;
    }
    // The default depends on which socket exists, and the daemon may only now have made its own.
    if (!settings.socket_was_given) options.socket = default_client_socket();
  }
}

Settings within(Settings settings, std::chrono::milliseconds timeout) {
  if (timeout > 0s) settings.client.retry_for = std::min(settings.client.retry_for, timeout);
  return settings;
}

}  // namespace shuffled::ctl
