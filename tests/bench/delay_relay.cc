// Passes loopback connections on after a delay each way, for kernels that have no netem. It prints
// the port that stands for each target, and ends with its standard input.
//   delay_relay MICROSECONDS PORT...
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <deque>
#include <iostream>
#include <map>
#include <memory>

#include "common/posix.h"

namespace shuffled {
namespace {

using Time = std::chrono::steady_clock::time_point;

constexpr std::size_t kChunkBytes = 256 * kKiB;
// For each direction of a connection. No benchmark has as much in flight.
constexpr std::size_t kMostChunks = 256;

struct Chunk {
  std::array<std::byte, kChunkBytes> bytes;
  // 0 for the end of the stream.
  std::size_t size;
  std::size_t sent;
  Time due;
};

// A socket, and what has been read from it.
struct End {
  Descriptor socket;
  int other = -1;
  std::deque<std::unique_ptr<Chunk>> chunks;

  bool takes_more() const {
    return chunks.size() < kMostChunks && (chunks.empty() || chunks.back()->size > 0);
  }
};

sockaddr_in loopback(int port) {
  return {AF_INET, htons(static_cast<std::uint16_t>(port)), {htonl(INADDR_LOOPBACK)}};
}

class Relay {
 public:
  explicit Relay(std::chrono::microseconds delay) : delay_(delay) {
    watch(STDIN_FILENO, EPOLLIN);
    watch(timer_.get(), EPOLLIN | EPOLLET);
  }

  int listen_for(int target) {
    Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    auto* general = reinterpret_cast<sockaddr*>(&address);
    SHUFFLED_CHECK(::bind(listener.get(), general, size) == 0 &&
                   ::listen(listener.get(), SOMAXCONN) == 0 &&
                   ::getsockname(listener.get(), general, &size) == 0);
    watch(listener.get(), EPOLLIN);
    targets_[listener.release()] = target;
    return ntohs(address.sin_port);
  }

  void run() {
    for (std::array<epoll_event, 64> events{};;) {
      const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), -1);
      for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
        const int socket = event.data.fd;
        if (socket == STDIN_FILENO) return;
        if (targets_.contains(socket)) accept_from(socket);
        if (ends_.contains(socket)) move_from(ends_[socket].other, /*may_read=*/false);
        move_from(socket, (event.events & ~EPOLLOUT) != 0);
      }
      send_what_is_due();
    }
  }

 private:
  void watch(int descriptor, std::uint32_t events) {
    epoll_event event{events, {.fd = descriptor}};
    SHUFFLED_CHECK(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &event) == 0);
  }

  void accept_from(int listener) {
    Descriptor near(::accept(listener, nullptr, nullptr));
    Descriptor far(::socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address = loopback(targets_[listener]);
    if (!near ||
        ::connect(far.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
      return;
    }
    for (const auto& [one, other] : {std::pair(&near, far.get()), std::pair(&far, near.get())}) {
      const int socket = one->get();
      const int on = 1;
      SHUFFLED_CHECK(::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
                     ::fcntl(socket, F_SETFL, O_NONBLOCK) == 0);
      watch(socket, EPOLLIN | EPOLLOUT | EPOLLET);
      ends_[socket] = {std::move(*one), other};
    }
  }

  void move_from(int socket, bool may_read) {
    if (!ends_.contains(socket)) return;
    End& end = ends_[socket];
    // No event will tell of the bytes that a full queue has left unread.
    may_read = may_read || !end.takes_more();
    bool is_open = send_from(end);
    while (is_open && may_read && end.takes_more() && read_into(end)) is_open = send_from(end);
    if (is_open) return;
    ends_.erase(auto(end.other));
    ends_.erase(socket);
  }

  bool read_into(End& end) {
    if (spare_.empty()) spare_.push_back(std::make_unique_for_overwrite<Chunk>());
    Chunk& chunk = *spare_.back();
    const ssize_t count = ::recv(end.socket.get(), chunk.bytes.data(), chunk.bytes.size(), 0);
    if (count < 0 && errno == EAGAIN) return false;
    chunk.size = std::max<ssize_t>(count, 0);
    chunk.sent = 0;
    chunk.due = Time::clock::now() + delay_;
    if (delay_.count() > 0) due_.emplace_back(chunk.due, end.socket.get());
    end.chunks.push_back(std::move(spare_.back()));
    spare_.pop_back();
    return true;
  }

  // False once the connection is over.
  bool send_from(End& end) {
    while (!end.chunks.empty() && end.chunks.front()->due <= Time::clock::now()) {
      Chunk& chunk = *end.chunks.front();
      const ssize_t count =
          ::send(end.other, &chunk.bytes[chunk.sent], chunk.size - chunk.sent, MSG_NOSIGNAL);
      if (count <= 0) return count < 0 && errno == EAGAIN;
      chunk.sent += count;
      if (chunk.sent < chunk.size) continue;
      spare_.push_back(std::move(end.chunks.front()));
      end.chunks.pop_front();
    }
    return true;
  }

  void send_what_is_due() {
    for (; !due_.empty() && due_.front().first <= Time::clock::now(); due_.pop_front()) {
      move_from(due_.front().second, /*may_read=*/false);
    }
    if (due_.empty() || std::exchange(alarm_, due_.front().first) == due_.front().first) return;
    const std::int64_t nanoseconds = alarm_.time_since_epoch() / std::chrono::nanoseconds(1);
    const itimerspec when{{}, {nanoseconds / std::nano::den, nanoseconds % std::nano::den}};
    SHUFFLED_CHECK(::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr) == 0);
  }

  const std::chrono::microseconds delay_;
  Descriptor epoll_{::epoll_create1(0)};
  Descriptor timer_{::timerfd_create(CLOCK_MONOTONIC, 0)};
  Time alarm_;
  // Ports, by the socket that listens for them.
  std::map<int, int> targets_;
  std::map<int, End> ends_;
  // When each chunk is due, and the socket that it came from.
  std::deque<std::pair<Time, int>> due_;
  std::vector<std::unique_ptr<Chunk>> spare_;
};

}  // namespace
}  // namespace shuffled

int main(int count, char** words) {
  SHUFFLED_CHECK(count > 2);
  shuffled::Relay relay{std::chrono::microseconds(std::stol(words[1]))};
  for (const char* port : std::span(words, count).subspan(2)) {
    std::cout << relay.listen_for(std::stoi(port)) << ' ';
  }
  std::cout << '\n' << std::flush;
  relay.run();
}
