#include "daemon/transport/direct_transport.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "daemon/base/splices.h"
#include "daemon/transport/stream_transport.h"

namespace shuffled {
namespace {

using Socket = asio::ip::tcp::socket;

// Otherwise a reader that keeps up is woken for every packet, and acknowledges each.
constexpr int kBytesPerWake = 512 * kKiB;
// Queued beyond what is in flight. More would only be sent from timers and acknowledgements, which
// costs more than sending it from here.
constexpr int kMostUnsentBytes = 256 * kKiB;

class DirectLink : public StreamLink {
 public:
  using StreamLink::StreamLink;

  bool takes_splices() const override { return true; }

 private:
  // It only adds speed, so a refusal is ignored.
  Task<Status> shake_hands() override {
    ::setsockopt(descriptor(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMostUnsentBytes,
                 sizeof kMostUnsentBytes);
    co_return Status();
  }

  Task<Status> read(MutableBytes into) override {
    return repeat(into.size(), Socket::wait_read, [this, into](std::size_t done) {
      const std::size_t rest = into.size() - done;
      const ssize_t count = ::recv(descriptor(), &into[done], rest, 0);
      if (count < 0) wake_only_for(rest < kBytesPerWake ? 1 : kBytesPerWake);
      return count;
    });
  }

  // It changes errno only if it fails, which then fails the read.
  void wake_only_for(int bytes) {
    if (std::exchange(low_water_mark_, bytes) == bytes) return;
    ::setsockopt(descriptor(), SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
  }

  Task<Status> write(Bytes message, Buffer bulk) override {
    const std::size_t size = bulk.bytes.size();
    Status sent = co_await write_copy(message, size > 0);
    std::size_t done = 0;
    for (const Splices::Gap& gap :
         bulk.splices ? bulk.splices->gaps() : std::span<Splices::Gap>()) {
      if (sent) sent = co_await write_copy(bulk.bytes.subspan(done, gap.offset - done), true);
      done = gap.offset + gap.size;
      if (sent) sent = co_await write_gap(gap, done < size);
    }
    if (sent) sent = co_await write_copy(bulk.bytes.subspan(done), false);
    co_return sent;
  }

  Task<Status> write_copy(Bytes bytes, bool has_more) {
    const int flags = MSG_NOSIGNAL | (has_more ? MSG_MORE : 0);
    return repeat(bytes.size(), Socket::wait_write, [this, bytes, flags](std::size_t done) {
      return ::send(descriptor(), &bytes[done], bytes.size() - done, flags);
    });
  }

  Task<Status> write_gap(Splices::Gap gap, bool has_more) {
    const unsigned flags = SPLICE_F_NONBLOCK | (has_more ? SPLICE_F_MORE : 0);
    return repeat(gap.size, Socket::wait_write, [this, gap, flags](std::size_t done) {
      return ::splice(gap.pipe, nullptr, descriptor(), nullptr, gap.size - done, flags);
    });
  }

  // Makes a system call until it has moved `size` bytes, as the socket allows.
  template <typename Call>
  Task<Status> repeat(std::size_t size, Socket::wait_type readiness, Call call) {
    for (std::size_t done = 0; done < size;) {
      SHUFFLED_CO_TRY(state());
      const ssize_t count = call(done);
      if (count > 0) {
        done += count;
      } else if (count == 0) {
        co_return fail(Code::kUnavailable, "Connection closed");
      } else if (errno == EAGAIN || errno == EINTR) {
        co_await wait_for(readiness);
      } else {
        co_return fail(Code::kUnavailable, "{}", std::generic_category().message(errno));
      }
    }
    co_return Status();
  }

  int low_water_mark_ = 1;
};

}  // namespace

std::unique_ptr<Transport> make_direct_transport(Loops& loops, std::string interface) {
  return make_stream_transport(loops, {"tcp", std::move(interface)}, [](StreamLink::Ends ends) {
    return std::make_shared<DirectLink>(std::move(ends));
  });
}

}  // namespace shuffled
