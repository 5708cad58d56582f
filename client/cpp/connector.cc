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
      window_socket_of(unresolved ? options.socket : options.socket.parent_path() / real));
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
  const std::scoped_lock lock(mutex_);
  if (calls_.empty()) return nullptr;
  std::unique_ptr<Call> call = std::move(calls_.front());
  calls_.pop_front();
  return call;
}

void IdleCalls::put(std::unique_ptr<Call> call) {
  constexpr std::size_t kMostIdleCalls = 32;
  const std::scoped_lock lock(mutex_);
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
  const std::scoped_lock lock(mutex_);
  SHUFFLED_TRY(connect());
  return session_.channel;
}

Result<Session> Connector::session() {
  const std::scoped_lock lock(mutex_);
  SHUFFLED_TRY(connect());
  if (options_.use_window && !session_.window && Clock::now() >= next_window_attempt_) {
    // Every call works without a window, so a refusal only costs speed until the next attempt.
    const auto window = open_window(*session_.channel, options_);
    if (!window && window.error().code == Code::kDeadlineExceeded) return Failure(window.error());
    session_.window = window.value_or(nullptr);
    next_window_attempt_ = Clock::now() + std::chrono::seconds(5);
  }
  return session_;
}

Status Connector::connect() {
  if (session_.channel && !session_.channel->is_broken()) return {};
  auto channel = Channel::connect(options_.socket, options_.timeout);
  SHUFFLED_TRY(channel);
  session_ = {std::move(*channel)};
  next_window_attempt_ = {};
  return {};
}

bool Retries::pause_after(const Error& error) {
  if (error.code != Code::kUnavailable) return false;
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

v1::App to_proto(const App& app) {
  v1::App message;
  message.set_name(app.name);
  message.set_secret(app.secret);
  return message;
}

}  // namespace shuffled::client
