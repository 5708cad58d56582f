#include "daemon/transport/tcp_stream.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "daemon/base/splices.h"
#include "daemon/transport/subnets.h"
#include "daemon/transport/tcp_progress.h"

namespace shuffled {
namespace {

using asio::ip::tcp;

// Otherwise a reader that keeps up is woken for every packet, and acknowledges each.
constexpr int kBytesPerWake = 512 * kKiB;
// Queued beyond what is in flight. More would only be sent from timers and acknowledgements, which
// costs more than sending it from here.
constexpr int kMostUnsentBytes = 256 * kKiB;

Failure broken(int number) {
  return fail(Code::kUnavailable, "{}",
              number != 0 ? std::generic_category().message(number) : "Connection closed");
}

}  // namespace

// Repeats a call of OpenSSL's, which returns 1 when it is done, as the socket allows.
template <typename Step>
Task<Status> TcpStream::drive(Step step) {
  while (state_) {
    ERR_clear_error();
    errno = 0;
    const int result = step(session_.get());
    if (result == 1) co_return Status();
    const int number = errno;
    const int cause = SSL_get_error(session_.get(), result);
    if (cause == SSL_ERROR_SSL) co_return credentials_.explain(session_.get());
    if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_WANT_WRITE) co_return broken(number);
    co_await wait(cause == SSL_ERROR_WANT_READ, 1);
  }
  co_return state_;
}

// Makes a system call until it has moved `size` bytes, as the socket allows.
template <typename Call>
Task<Status> TcpStream::repeat(std::size_t size, bool is_read, Call call) {
  for (std::size_t done = 0; done < size;) {
    SHUFFLED_CO_TRY(state_);
    const ssize_t count = call(done);
    if (count > 0) {
      done += count;
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      co_await wait(is_read, size - done);
    } else {
      co_return broken(count == 0 ? 0 : errno);
    }
  }
  co_return Status();
}

Task<> TcpStream::wait(bool is_read, std::size_t bytes) {
  const int mark = bytes < kBytesPerWake ? 1 : kBytesPerWake;
  if (is_read && std::exchange(low_water_mark_, mark) != mark) {
    ::setsockopt(descriptor(), SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof mark);
  }
  co_await Outcome(socket_.async_wait(is_read ? tcp::socket::wait_read : tcp::socket::wait_write));
}

Task<Status> TcpStream::open() {
  SHUFFLED_CO_TRY(state_);
  if (!session_) co_return fail(Code::kResourceExhausted, "there is no memory for a connection");
  boost::system::error_code error;
  if (dial_) error = co_await Outcome(socket_.async_connect(*dial_));
  if (!error) socket_.non_blocking(true, error);
  if (!error) socket_.set_option(tcp::no_delay(true), error);
  if (error) co_return fail(Code::kUnavailable, "{}", error.message());
  // It only adds speed, so a refusal is ignored.
  ::setsockopt(descriptor(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMostUnsentBytes,
               sizeof kMostUnsentBytes);
  SSL_set_fd(session_.get(), descriptor());
  co_return co_await drive(dial_ ? SSL_connect : SSL_accept);
}

Task<Status> TcpStream::read_encrypted(MutableBytes into) {
  return drive([into](SSL* ssl) mutable {
    for (std::size_t count = 0; !into.empty(); into = into.subspan(count)) {
      if (SSL_read_ex(ssl, into.data(), into.size(), &count) != 1) return 0;
    }
    return 1;
  });
}

Task<Status> TcpStream::write_encrypted(Bytes bytes) {
  return drive([bytes](SSL* ssl) {
    std::size_t count = 0;
    return SSL_write_ex(ssl, bytes.data(), bytes.size(), &count);
  });
}

Task<Status> TcpStream::read_plain(MutableBytes into) {
  return repeat(into.size(), /*is_read=*/true, [this, into](std::size_t done) {
    return ::recv(descriptor(), &into[done], into.size() - done, 0);
  });
}

Task<Status> TcpStream::write_plain(const Buffer& bulk) {
  Status sent;
  std::size_t next = 0;
  for (const Splices::Gap& gap : bulk.splices ? bulk.splices->gaps() : std::span<Splices::Gap>()) {
    if (sent) sent = co_await write_copy(bulk.bytes.subspan(next, gap.offset - next), true);
    next = gap.offset + gap.size;
    const unsigned flags = SPLICE_F_NONBLOCK | (next < bulk.bytes.size() ? SPLICE_F_MORE : 0);
    const auto splice = [&](std::size_t done) {
      return ::splice(gap.pipe, nullptr, descriptor(), nullptr, gap.size - done, flags);
    };
    if (sent) sent = co_await repeat(gap.size, /*is_read=*/false, splice);
  }
  if (sent) sent = co_await write_copy(bulk.bytes.subspan(next), false);
  co_return sent;
}

Task<Status> TcpStream::write_copy(Bytes bytes, bool has_more) {
  return repeat(bytes.size(), /*is_read=*/false, [this, bytes, has_more](std::size_t done) {
    return ::send(descriptor(), &bytes[done], bytes.size() - done, has_more ? MSG_MORE : 0);
  });
}

Task<> TcpStream::linger() {
  std::array<char, 512> scrap{};
  boost::system::error_code error;
  socket_.shutdown(tcp::socket::shutdown_send, error);
  while (!error && !dial_) {
    error = co_await Outcome(socket_.async_read_some(asio::buffer(scrap)));
  }
}

void TcpStream::close(const Error& reason) {
  if (state_) state_ = Failure(reason);
  boost::system::error_code ignored;
  socket_.close(ignored);
}

std::string TcpStream::accepted_at() const {
  boost::system::error_code ignored;
  const tcp::endpoint end = dial_ ? *dial_ : socket_.local_endpoint(ignored);
  return std::format("{} {}", unmapped(end.address()).to_string(), end.port());
}

// Only towards the dialler, as bulk goes: the kernel of a frozen source acknowledges requests too.
std::uint64_t TcpStream::bytes_moved() {
  const TcpProgress progress = tcp_progress_of(descriptor());
  return dial_ ? progress.received : progress.acknowledged;
}

}  // namespace shuffled
