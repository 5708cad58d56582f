#include "daemon/api/grpc_endpoint.h"

#include <grpc/event_engine/slice.h>
#include <grpc/event_engine/slice_buffer.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include <boost/asio/steady_timer.hpp>
#include "common/unix_socket.h"
#include "daemon/base/log.h"

namespace shuffled {
namespace {

using grpc_event_engine::experimental::Slice;
using grpc_event_engine::experimental::SliceBuffer;
using ResolvedAddress = grpc_event_engine::experimental::EventEngine::ResolvedAddress;
using Callback = absl::AnyInvocable<void(absl::Status)>;

// How long a connection that is past a limit stays open, so that its client learns why.
constexpr std::chrono::seconds kTimeToBeRefused{2};

// An attempt has no outcome yet if it would have to wait.
using Attempt = std::move_only_function<std::optional<absl::Status>(int socket)>;

std::optional<absl::Status> outcome_of_errno() {
  if (errno == EAGAIN || errno == EINTR) return std::nullopt;
  return absl::UnavailableError(std::generic_category().message(errno));
}

// gRPC keeps a request until all of it has come, and has no limit on that for each user.
struct Unread {
  std::shared_ptr<Admission::Ticket> ticket;
  std::unique_ptr<void, decltype(&std::free)> bytes;
  std::size_t cost;

  static void release(void* unread) {
    const std::unique_ptr<Unread> self(static_cast<Unread*>(unread));
    self->ticket->remove_unread(self->cost);
  }
};

std::optional<absl::Status> try_read(int socket, SliceBuffer& buffer, std::size_t size,
                                     const std::shared_ptr<Admission::Ticket>& ticket) {
  constexpr std::size_t kSliceOverhead = 192;
  std::unique_ptr<void, decltype(&std::free)> bytes(std::malloc(size), std::free);
  const ssize_t count = ::recv(socket, bytes.get(), size, MSG_DONTWAIT);
  if (count < 0) return outcome_of_errno();
  if (count == 0) return absl::UnavailableError("the client closed the connection");
  bytes.reset(std::realloc(bytes.release(), count));
  void* start = bytes.get();
  auto unread = std::make_unique<Unread>(ticket, std::move(bytes), count + kSliceOverhead);
  const bool is_allowed = ticket->add_unread(unread->cost);
  Slice slice(grpc_slice_new_with_user_data(start, count, Unread::release, unread.release()));
  if (!is_allowed) {
    log::warning("dropping pid {}: uid {} has too many bytes in requests that are not whole",
                 ticket->caller().pid, ticket->caller().uid);
    return absl::ResourceExhaustedError("too many unread bytes");
  }
  buffer.Append(std::move(slice));
  return absl::OkStatus();
}

std::optional<absl::Status> try_write(int socket, SliceBuffer& data) {
  while (data.Length() > 0) {
    std::array<iovec, 256> parts;
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = std::min(parts.size(), data.Count())};
    for (std::size_t i = 0; i < message.msg_iovlen; ++i) {
      parts[i] = {const_cast<std::uint8_t*>(data[i].data()), data[i].size()};
    }
    const ssize_t count = ::sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0) return outcome_of_errno();
    SliceBuffer sent;
    data.MoveFirstNBytesIntoSliceBuffer(count, sent);
  }
  return absl::OkStatus();
}

std::string name_of(const Caller& caller) {
  return std::format("{}.{}.{}.{:d}.{}.{}", caller.uid, caller.pid, caller.connection,
                     caller.is_administrator, std::to_underlying(caller.excess),
                     caller.connected_at_ms);
}

ResolvedAddress address_named(const std::string& name) {
  const sockaddr_un address = unix_address(name).value();
  return {reinterpret_cast<const sockaddr*>(&address), sizeof address};
}

void hang_up(const std::weak_ptr<UnixSocket>& socket) {
  if (const auto open = socket.lock()) ::shutdown(open->native_handle(), SHUT_RDWR);
}

// gRPC calls from any thread. Its calls use the bare descriptor, and only the loop touches Asio.
class SocketEndpoint : public GrpcEndpoint {
 public:
  SocketEndpoint(Loop& loop, UnixSocket socket, std::shared_ptr<Admission::Ticket> ticket)
      : descriptor_(socket.native_handle()),
        peer_(address_named(name_of(ticket->caller()))),
        local_(address_named("shuffled")),
        shared_(std::make_shared<Shared>(loop, loop.hold(), std::move(socket), std::move(ticket),
                                         asio::steady_timer(loop.context()))) {
    if (shared_->ticket->caller().excess == Excess::kNone) return;
    shared_->eviction.expires_after(kTimeToBeRefused);
    shared_->eviction.async_wait(
        [weak = this->socket()](boost::system::error_code) { hang_up(weak); });
  }

  // Pending waits then wake and fail.
  ~SocketEndpoint() override {
    ::shutdown(descriptor_, SHUT_RDWR);
    Loop& loop = shared_->loop;
    const Loop::Hold hold = loop.hold();
    loop.post([last = std::move(shared_)] {});
  }

  std::weak_ptr<UnixSocket> socket() const {
    return std::shared_ptr<UnixSocket>(shared_, &shared_->socket);
  }

  bool Read(Callback on_read, SliceBuffer* buffer, ReadArgs args) override {
    buffer->Clear();
    const auto size =
        std::clamp<std::int64_t>(args.read_hint_bytes() + 4 * kKiB, 8 * kKiB, 256 * kKiB);
    return start(
        UnixSocket::wait_read,
        [buffer, size, ticket = shared_->ticket](int socket) {
          return try_read(socket, *buffer, size, ticket);
        },
        std::move(on_read));
  }

  bool Write(Callback on_writable, SliceBuffer* data, WriteArgs /*args*/) override {
    return start(
        UnixSocket::wait_write, [data](int socket) { return try_write(socket, *data); },
        std::move(on_writable));
  }

  const ResolvedAddress& GetPeerAddress() const override { return peer_; }
  const ResolvedAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return nullptr; }

 private:
  struct Shared {
    Loop& loop;
    Loop::Hold hold;
    UnixSocket socket;
    std::shared_ptr<Admission::Ticket> ticket;
    asio::steady_timer eviction;
  };

  // True if it succeeded at once, in which case gRPC expects no callback.
  bool start(UnixSocket::wait_type readiness, Attempt attempt, Callback done) {
    std::optional<absl::Status> outcome = attempt(descriptor_);
    if (outcome && outcome->ok()) return true;
    const Loop::Hold hold = shared_->loop.hold();
    shared_->loop.post([shared = shared_, readiness, outcome, attempt = std::move(attempt),
                        done = std::move(done)]() mutable {
      if (outcome) {
        done(*outcome);
      } else {
        retry_when_ready(std::move(shared), readiness, std::move(attempt), std::move(done));
      }
    });
    return false;
  }

  static void retry_when_ready(std::shared_ptr<Shared> shared, UnixSocket::wait_type readiness,
                               Attempt attempt, Callback done) {
    UnixSocket& socket = shared->socket;
    socket.async_wait(
        readiness, [shared = std::move(shared), readiness, attempt = std::move(attempt),
                    done = std::move(done)](boost::system::error_code error) mutable {
          if (error) {
            done(absl::UnavailableError(error.message()));
          } else if (const auto outcome = attempt(shared->socket.native_handle())) {
            done(*outcome);
          } else {
            retry_when_ready(std::move(shared), readiness, std::move(attempt), std::move(done));
          }
        });
  }

  int descriptor_;
  ResolvedAddress peer_;
  ResolvedAddress local_;
  std::shared_ptr<Shared> shared_;
};

template <typename Integer>
void take_number(std::string_view& text, Integer& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  SHUFFLED_CHECK(error == std::errc());
  text = {end == text.end() ? end : end + 1, text.end()};
}

}  // namespace

std::unique_ptr<GrpcEndpoint> GrpcEndpoints::make(UnixSocket socket,
                                                  std::shared_ptr<Admission::Ticket> ticket) {
  auto endpoint = std::make_unique<SocketEndpoint>(loop_, std::move(socket), std::move(ticket));
  if (sockets_.size() == sockets_.capacity()) {
    std::erase_if(sockets_, [](const auto& known) { return known.expired(); });
  }
  sockets_.push_back(endpoint->socket());
  return endpoint;
}

void GrpcEndpoints::hang_up_on_all() {
  for (const auto& socket : sockets_) hang_up(socket);
}

Caller caller_named_by(std::string_view peer) {
  constexpr std::string_view kScheme = "unix:";
  SHUFFLED_CHECK(peer.starts_with(kScheme));
  peer.remove_prefix(kScheme.size());
  Caller caller;
  take_number(peer, caller.uid);
  take_number(peer, caller.pid);
  take_number(peer, caller.connection);
  int is_administrator = 0;
  int excess = 0;
  take_number(peer, is_administrator);
  take_number(peer, excess);
  take_number(peer, caller.connected_at_ms);
  caller.is_administrator = is_administrator != 0;
  caller.excess = static_cast<Excess>(excess);
  return caller;
}

}  // namespace shuffled
