#include "client/cpp/connector.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>

namespace shuffled::client {
namespace {

using Clock = std::chrono::steady_clock;

Result<std::shared_ptr<Window>> open_window(Channel& channel, const Options& options) {
  auto window = std::make_shared<Window>();
  window->call = channel.start("ShuffleService/OpenWindow");
  v1::OpenWindowRequest request;
  request.set_size(options.window_size);
  v1::OpenWindowResponse response;
  SHUFFLED_TRY(window->call->write(request));
  SHUFFLED_TRY(window->call->read(response));

  // The window socket is beside the real one, not beside a link to it.
  std::error_code unresolved;
  const std::filesystem::path real = std::filesystem::read_symlink(options.socket, unresolved);
  const auto socket = connect_unix(
      window_socket_of(unresolved ? options.socket : options.socket.parent_path() / real),
      patience_of(options));
  SHUFFLED_TRY(socket);
  if (::send(socket->get(), response.ticket().data(), response.ticket().size(), MSG_NOSIGNAL) < 0) {
    return fail_errno(errno, "cannot send the window's ticket");
  }
  const auto descriptor = receive_descriptor(socket->get());
  SHUFFLED_TRY(descriptor);
  auto mapping = Mapping::of_file(*descriptor, response.size(), PROT_READ | PROT_WRITE);
  SHUFFLED_TRY(mapping);
  window->id = response.window_id();
  window->mapping = std::move(*mapping);
  return window;
}

}  // namespace

// The oldest, so that calls take turns on the daemon's workers.
std::unique_ptr<Call> IdleCalls::take() {
  const Lock lock(mutex_);
  if (calls_.empty()) return nullptr;
  std::unique_ptr<Call> call = std::move(calls_.front());
  calls_.pop_front();
  return call;
}

void IdleCalls::put(std::unique_ptr<Call> call) {
  constexpr std::size_t kMostIdleCalls = 32;
  const Lock lock(mutex_);
  if (calls_.size() < kMostIdleCalls) calls_.push_back(std::move(call));
}

Result<MutableBytes> Window::bytes_of(const v1::Region& region) const {
  const MutableBytes all = mapping.bytes();
  if (region.offset() > all.size() || region.length() > all.size() - region.offset()) {
    return fail(Code::kInternal, "the daemon named a region outside the window");
  }
  return all.subspan(region.offset(), region.length());
}

Result<std::shared_ptr<Channel>> Connector::channel() {
  const Clock::time_point asked_at = Clock::now();
  const Lock lock(mutex_);
  SHUFFLED_TRY(connect(asked_at));
  return session_.channel;
}

Result<Session> Connector::session() {
  const Clock::time_point asked_at = Clock::now();
  const Lock lock(mutex_);
  SHUFFLED_TRY(connect(asked_at));
  if (options_.use_window && !session_.window && Clock::now() >= next_window_attempt_) {
    // Every call works without a window, so a refusal only costs speed until the next attempt.
    const auto window = open_window(*session_.channel, options_);
    if (!window && window.error().was_waited_out) return note(window.error());
    session_.window = window.value_or(nullptr);
    next_window_attempt_ = Clock::now() + std::chrono::seconds(5);
  }
  return session_;
}

Failure Connector::note(const Error& error) {
  if (error.was_waited_out) {
    gave_up_at_ = Clock::now();
    given_up_ = error;
  }
  return Failure(error);
}

Status Connector::connect(Clock::time_point asked_at) {
  if (gave_up_at_ > asked_at) return Failure(given_up_);
  if (session_.channel && !session_.channel->is_broken()) return {};
  auto channel = Channel::connect(options_);
  if (!channel) return note(channel.error());
  session_ = {std::move(*channel)};
  next_window_attempt_ = {};
  return {};
}

bool Retries::pause_after(const Error& error) {
  if (error.code != Code::kUnavailable || error.scope == Scope::kLocation || error.was_waited_out) {
    return false;
  }
  if (attempts_++ == 0) {
    first_failure_ = Clock::now();
    if (error.scope == Scope::kLocalDaemon) return true;
  }
  const Clock::duration left = first_failure_ + limit_ - Clock::now();
  if (left <= Clock::duration::zero()) return false;
  std::this_thread::sleep_for(
      std::min<Clock::duration>(left, std::chrono::milliseconds(20 << std::min(attempts_, 5))));
  return true;
}

std::uint32_t milliseconds_in(std::chrono::milliseconds time) {
  return std::clamp<std::int64_t>(time.count(), 0, UINT32_MAX);
}

v1::App to_proto(const App& app) {
  v1::App message;
  message.set_name(app.name);
  message.set_secret(app.secret);
  return message;
}

}  // namespace shuffled::client
