#include "daemon/transport/tcp_link.h"

namespace shuffled {
namespace {

struct FrameHeader {
  std::uint32_t message_size;
  std::uint32_t bulk_size;
  // Zeros unless the bulk is encrypted.
  Seal seal;
};
static_assert(sizeof(FrameHeader) == 40);

}  // namespace

class TcpLink::TcpBulk : public Bulk {
 public:
  TcpBulk(std::shared_ptr<TcpLink> link, const FrameHeader& header)
      : link_(std::move(link)), header_(header) {}
  TcpBulk(const TcpBulk&) = delete;
  TcpBulk& operator=(const TcpBulk&) = delete;
  ~TcpBulk() override {
    if (!is_received_) link_->settle_bulk(header_.bulk_size);
  }

  std::size_t size() const override { return header_.bulk_size; }
  Route route() const override { return link_->route(); }

  Task<Status> receive(Buffer into) override {
    SHUFFLED_CHECK(into.bytes.size() == size() && !std::exchange(is_received_, true));
    const Status received = co_await link_->stream_.read_plain(into.bytes);
    if (!received) link_->stop(received.error());
    link_->settle_bulk(0);
    if (!received || !link_->encrypts_bulk_) co_return received;
    const auto decrypt = [&] -> Status {
      if (unseal(into.bytes, header_.seal)) return {};
      return fail(Code::kUnavailable, "a batch was changed on its way");
    };
    co_return co_await link_->run_cipher(size(), decrypt);
  }

 private:
  std::shared_ptr<TcpLink> link_;
  FrameHeader header_;
  bool is_received_ = false;
};

TcpLink::TcpLink(Parts parts, Loop& loop, asio::ip::tcp::socket socket,
                 std::optional<asio::ip::tcp::endpoint> dial)
    : parts_(std::move(parts)),
      loop_(loop),
      trust_epoch_(parts_.credentials.trust_epoch()),
      stream_(parts_.credentials, std::move(socket), std::move(dial)),
      turn_changed_(loop),
      bulk_settled_(loop) {}

void TcpLink::start(Handlers handlers) {
  handlers_ = std::move(handlers);
  loop_.spawn(run(shared_from_this()));
}

Task<Status> TcpLink::send(std::string message, Buffer bulk) {
  const auto self = shared_from_this();
  FrameHeader header{static_cast<std::uint32_t>(message.size()),
                     static_cast<std::uint32_t>(bulk.bytes.size())};
  if (encrypts_bulk_ && !bulk.bytes.empty()) {
    const auto encrypt = [&] {
      header.seal = seal(bulk.bytes);
      return Status();
    };
    const Status sealed = co_await run_cipher(bulk.bytes.size(), encrypt);
    SHUFFLED_CO_TRY(sealed);
  }
  message.insert(0, text_of(std::as_bytes(std::span(&header, 1))));
  const std::uint64_t turn = ++last_turn_;
  while (stream_.state() && turn != current_turn_) co_await turn_changed_.wait();
  Status sent = co_await stream_.write_encrypted(bytes_of(message));
  if (sent && !bulk.bytes.empty()) sent = co_await stream_.write_plain(bulk);
  if (!sent) stop(sent.error());
  pass_turn();
  co_return sent;
}

void TcpLink::close() {
  is_closed_ = true;
  stop(make_error(Code::kUnavailable, "the connection is closed"));
}

Task<> TcpLink::run(std::shared_ptr<TcpLink> self) {
  Status outcome = co_await self->stream_.open();
  if (outcome) self->pass_turn();
  while (outcome) outcome = co_await self->read_frame();
  if (outcome.error().code == Code::kPermissionDenied) co_await self->stream_.linger();
  self->stop(outcome.error());
  if (!self->is_closed_) self->handlers_.on_failure(self->stream_.state().error());
}

Task<Status> TcpLink::read_frame() {
  FrameHeader header{};
  Status got = co_await stream_.read_encrypted(std::as_writable_bytes(std::span(&header, 1)));
  SHUFFLED_CO_TRY(got);
  if (parts_.credentials.trust_epoch() != trust_epoch_) {
    co_return fail(Code::kUnavailable, "the cluster key or the certificate authority has changed");
  }
  if (header.message_size > kMaxMessageBytes) {
    co_return fail(Code::kUnavailable, "the peer sent an oversized message");
  }
  std::string message(header.message_size, '\0');
  got = co_await stream_.read_encrypted(std::as_writable_bytes(std::span(message)));
  SHUFFLED_CO_TRY(got);
  std::unique_ptr<Bulk> bulk;
  bytes_to_skip_ = 0;
  if (header.bulk_size > 0) {
    bytes_to_skip_.reset();
    bulk = std::make_unique<TcpBulk>(shared_from_this(), header);
  }
  handlers_.on_message(std::move(message), std::move(bulk));
  // A peer that never pauses must not keep the loop to itself.
  if (bytes_to_skip_) co_await TurnOn(loop_);
  while (stream_.state() && !bytes_to_skip_) co_await bulk_settled_.wait();
  co_return co_await skip(bytes_to_skip_.value_or(0));
}

Task<Status> TcpLink::run_cipher(std::size_t size, std::function<Status()> job) {
  // Below this, two thread switches cost more than the work.
  constexpr std::size_t kLeastForAThread = 128 * kKiB;
  if (size < kLeastForAThread || is_closed_) co_return job();
  co_return co_await parts_.ciphers.compute(loop_, Flow{0}, std::move(job));
}

void TcpLink::settle_bulk(std::size_t unread) {
  bytes_to_skip_ = unread;
  bulk_settled_.notify_all();
}

Task<Status> TcpLink::skip(std::size_t size) {
  std::vector<std::byte> scrap(std::min(size, 64 * kKiB));
  for (; size > 0; size -= scrap.size()) {
    scrap.resize(std::min(size, scrap.size()));
    const Status got = co_await stream_.read_plain(scrap);
    SHUFFLED_CO_TRY(got);
  }
  co_return Status();
}

void TcpLink::pass_turn() {
  ++current_turn_;
  turn_changed_.notify_all();
}

void TcpLink::stop(const Error& reason) {
  stream_.close(reason);
  turn_changed_.notify_all();
  bulk_settled_.notify_all();
}

}  // namespace shuffled
