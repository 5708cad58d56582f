#include "daemon/transport/stream_link.h"

#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "daemon/transport/tcp_progress.h"

namespace shuffled {
namespace {

using asio::ip::tcp;

struct FrameHeader {
  std::uint32_t message_size;
  std::uint32_t bulk_size;
};
static_assert(sizeof(FrameHeader) == 8);

}  // namespace

class StreamLink::StreamBulk : public Bulk {
 public:
  StreamBulk(std::shared_ptr<StreamLink> link, std::size_t size)
      : link_(std::move(link)), size_(size) {}
  StreamBulk(const StreamBulk&) = delete;
  StreamBulk& operator=(const StreamBulk&) = delete;
  ~StreamBulk() override {
    if (!is_received_) link_->settle_bulk(size_);
  }

  std::size_t size() const override { return size_; }

  Task<Status> receive(Buffer into) override {
    SHUFFLED_CHECK(into.bytes.size() == size_ && !std::exchange(is_received_, true));
    const Status received = co_await link_->read(into.bytes);
    if (!received) link_->stop(received.error());
    link_->settle_bulk(0);
    co_return received;
  }

 private:
  std::shared_ptr<StreamLink> link_;
  std::size_t size_;
  bool is_received_ = false;
};

StreamLink::StreamLink(Ends ends)
    : ends_(std::move(ends)), turn_changed_(ends_.loop), bulk_settled_(ends_.loop) {}

void StreamLink::start(Handlers handlers) {
  handlers_ = std::move(handlers);
  ends_.loop.spawn(run(shared_from_this()));
}

Task<Status> StreamLink::send(std::string message, Buffer bulk) {
  const auto self = shared_from_this();
  const std::uint64_t turn = ++last_turn_;
  while (!failure_ && turn != current_turn_) co_await turn_changed_.wait();
  const FrameHeader header{static_cast<std::uint32_t>(message.size()),
                           static_cast<std::uint32_t>(bulk.bytes.size())};
  message.insert(0, text_of(std::as_bytes(std::span(&header, 1))));
  const Status sent = co_await write(bytes_of(message), bulk);
  pass_turn();
  co_return sent;
}

void StreamLink::close() {
  is_closed_ = true;
  stop(make_error(Code::kUnavailable, "the connection is closed"));
}

// Only towards the dialler, as bulk goes: the kernel of a frozen source acknowledges requests too.
std::uint64_t StreamLink::bytes_moved() {
  const TcpProgress progress = tcp_progress_of(descriptor());
  return has_dialled() ? progress.received : progress.acknowledged;
}

Task<> StreamLink::wait_for(asio::socket_base::wait_type readiness) {
  boost::system::error_code ignored;
  co_await ends_.socket.async_wait(readiness, redirect_error(asio::use_awaitable, ignored));
}

Task<> StreamLink::run(std::shared_ptr<StreamLink> self) {
  Status outcome = co_await self->connect();
  if (outcome) self->pass_turn();
  while (outcome) outcome = co_await self->read_frame();
  if (outcome.error().code == Code::kPermissionDenied && !self->has_dialled())
    co_await self->linger();
  self->stop(outcome.error());
  if (!self->is_closed_) self->handlers_.on_failure(self->failure_.value_or(outcome.error()));
}

Task<Status> StreamLink::connect() {
  if (failure_) co_return Failure(*failure_);
  boost::system::error_code error;
  if (ends_.dial)
    co_await ends_.socket.async_connect(*ends_.dial, redirect_error(asio::use_awaitable, error));
  if (!error) ends_.socket.non_blocking(true, error);
  if (!error) ends_.socket.set_option(tcp::no_delay(true), error);
  if (error) co_return fail(Code::kUnavailable, "{}", error.message());
  SHUFFLED_CO_TRY(state());
  co_return co_await shake_hands();
}

Task<Status> StreamLink::read_frame() {
  FrameHeader header{};
  Status got = co_await read(std::as_writable_bytes(std::span(&header, 1)));
  SHUFFLED_CO_TRY(got);
  SHUFFLED_CO_TRY(check_peer());
  if (header.message_size > kMaxMessageBytes) {
    co_return fail(Code::kUnavailable, "the peer sent an oversized message");
  }
  std::string message(header.message_size, '\0');
  got = co_await read(std::as_writable_bytes(std::span(message)));
  SHUFFLED_CO_TRY(got);
  std::unique_ptr<Bulk> bulk;
  bytes_to_skip_ = 0;
  if (header.bulk_size > 0) {
    bytes_to_skip_.reset();
    bulk = std::make_unique<StreamBulk>(shared_from_this(), header.bulk_size);
  }
  handlers_.on_message(std::move(message), std::move(bulk));
  // A peer that never pauses must not keep the loop to itself.
  if (bytes_to_skip_) co_await asio::post(ends_.loop.context(), asio::use_awaitable);
  while (!failure_ && !bytes_to_skip_) co_await bulk_settled_.wait();
  co_return co_await skip(bytes_to_skip_.value_or(0));
}

void StreamLink::settle_bulk(std::size_t unread) {
  bytes_to_skip_ = unread;
  bulk_settled_.notify_all();
}

Task<Status> StreamLink::skip(std::size_t size) {
  std::vector<std::byte> scrap(std::min(size, 64 * kKiB));
  for (; size > 0; size -= std::min(size, scrap.size())) {
    const Status got = co_await read(std::span(scrap).first(std::min(size, scrap.size())));
    SHUFFLED_CO_TRY(got);
  }
  co_return Status();
}

// Closing with bytes unread would reset the connection, and lose the alert that says why.
Task<> StreamLink::linger() {
  std::array<char, 512> scrap{};
  boost::system::error_code error;
  ends_.socket.shutdown(tcp::socket::shutdown_send, error);
  while (!error) {
    co_await ends_.socket.async_read_some(asio::buffer(scrap),
                                          redirect_error(asio::use_awaitable, error));
  }
}

void StreamLink::pass_turn() {
  ++current_turn_;
  turn_changed_.notify_all();
}

void StreamLink::stop(const Error& reason) {
  if (!failure_) failure_ = reason;
  boost::system::error_code ignored;
  ends_.socket.close(ignored);
  turn_changed_.notify_all();
  bulk_settled_.notify_all();
}

}  // namespace shuffled
