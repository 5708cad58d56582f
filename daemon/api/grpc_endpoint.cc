#include "daemon/api/grpc_endpoint.h"

#include <grpc/event_engine/slice.h>
#include <grpc/event_engine/slice_buffer.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "common/unix_socket.h"

namespace shuffled {
namespace {

using grpc_event_engine::experimental::MutableSlice;
using grpc_event_engine::experimental::Slice;
using grpc_event_engine::experimental::SliceBuffer;
using ResolvedAddress = grpc_event_engine::experimental::EventEngine::ResolvedAddress;
using Callback = absl::AnyInvocable<void(absl::Status)>;

// An attempt has no outcome yet if it would have to wait.
using Attempt = std::move_only_function<std::optional<absl::Status>(int socket)>;

std::optional<absl::Status> outcome_of_errno() {
  if (errno == EAGAIN || errno == EINTR) return std::nullopt;
  return absl::UnavailableError(std::generic_category().message(errno));
}

std::optional<absl::Status> try_read(int socket, SliceBuffer& buffer, std::size_t size) {
  MutableSlice slice = MutableSlice::CreateUninitialized(size);
  const ssize_t count = ::recv(socket, slice.begin(), size, MSG_DONTWAIT);
  if (count < 0) return outcome_of_errno();
  if (count == 0) return absl::UnavailableError("the client closed the connection");
  buffer.Append(Slice(slice.TakeSubSlice(0, count)));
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

ResolvedAddress address_named(const std::string& name) {
  const sockaddr_un address = unix_address(name).value();
  return {reinterpret_cast<const sockaddr*>(&address), sizeof address};
}

// gRPC calls from its own threads. They use the bare descriptor, and only the loop touches Asio.
class SocketEndpoint : public GrpcEndpoint {
 public:
  SocketEndpoint(Loop& loop, UnixSocket socket, const Caller& caller)
      : descriptor_(socket.native_handle()),
        shared_(std::make_shared<Shared>(loop, loop.hold(), std::move(socket))),
        peer_(address_named(std::format("{}.{}.{}", caller.uid, caller.pid, caller.connection))),
        local_(address_named("shuffled")) {}

  // Pending waits then wake and fail.
  ~SocketEndpoint() override {
    ::shutdown(descriptor_, SHUT_RDWR);
    Loop& loop = shared_->loop;
    const Loop::Hold hold = loop.hold();
    loop.post([last = std::move(shared_)] {});
  }

  bool Read(Callback on_read, SliceBuffer* buffer, ReadArgs args) override {
    buffer->Clear();
    const auto size =
        std::clamp<std::int64_t>(args.read_hint_bytes() + 4 * kKiB, 8 * kKiB, 256 * kKiB);
    return start(
        UnixSocket::wait_read,
        [buffer, size](int socket) { return try_read(socket, *buffer, size); }, std::move(on_read));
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
  std::shared_ptr<Shared> shared_;
  ResolvedAddress peer_;
  ResolvedAddress local_;
};

template <typename Integer>
void take_number(std::string_view& text, Integer& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  SHUFFLED_CHECK(error == std::errc());
  text = {end == text.end() ? end : end + 1, text.end()};
}

}  // namespace

std::unique_ptr<GrpcEndpoint> make_grpc_endpoint(Loop& loop, UnixSocket socket,
                                                 const Caller& caller) {
  return std::make_unique<SocketEndpoint>(loop, std::move(socket), caller);
}

Caller caller_named_by(std::string_view peer) {
  constexpr std::string_view kScheme = "unix:";
  SHUFFLED_CHECK(peer.starts_with(kScheme));
  peer.remove_prefix(kScheme.size());
  Caller caller;
  take_number(peer, caller.uid);
  take_number(peer, caller.pid);
  take_number(peer, caller.connection);
  return caller;
}

}  // namespace shuffled
