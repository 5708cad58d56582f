#include "tests/sim/link.h"

#include <cstring>

#include "daemon/base/splices.h"

namespace shuffled::sim {
namespace {

constexpr std::size_t kPacketBytes = 32 * kKiB;
constexpr std::size_t kMostUnreadBytes = 3 * kPacketBytes;

class SimLink : public Link, public std::enable_shared_from_this<SimLink> {
 public:
  SimLink(Loop& loop, std::shared_ptr<Socket> socket)
      : loop_(loop), socket_(std::move(socket)), changed_(loop) {}

  void start(Handlers handlers) override {
    handlers_ = std::move(handlers);
    socket_->wake = [this] {
      loop_.post([self = shared_from_this()] { self->changed_.notify_all(); });
    };
    loop_.spawn(read_all(shared_from_this()));
  }

  Task<Status> send(std::string message, Buffer bulk) override {
    const auto self = shared_from_this();
    require(message.size() <= kMaxMessageBytes, "a message of {} bytes was sent", message.size());
    const std::uint64_t turn = turns_taken_++;
    co_await wait_for([&] { return turn == turns_done_; });
    if (state_) socket_->out->send({Packet::Kind::kMessage, message, bulk.bytes.size()});
    for (const Splices::Gap& gap :
         bulk.splices ? bulk.splices->gaps() : std::span<Splices::Gap>()) {
      require(read_full(gap.pipe, bulk.bytes.subspan(gap.offset, gap.size)) == gap.size,
              "a pipe has fewer bytes than were spliced");
    }
    // Read as late as a kernel would, so that a buffer that is reused too early shows.
    for (Bytes rest = bulk.bytes; state_ && !rest.empty();) {
      co_await wait_for([&] { return socket_->out->unread_bytes < kMostUnreadBytes; });
      std::string bytes(text_of(rest.first(std::min(rest.size(), kPacketBytes))));
      rest = rest.subspan(bytes.size());
      Path& path = socket_->out->path;
      if (path.garble && !is_encrypted_) std::exchange(path.garble, nullptr)(bytes);
      if (state_) socket_->out->send({Packet::Kind::kBulk, std::move(bytes)});
    }
    ++turns_done_;
    changed_.notify_all();
    co_return state_;
  }

  void close() override {
    is_closed_ = true;
    stop("the connection is closed");
  }

  void encrypt_bulk() override { is_encrypted_ = true; }
  bool takes_splices() const override { return !is_encrypted_; }
  std::string accepted_at() const override { return socket_->accepted_at; }
  Route route() const override { return {is_encrypted_ ? "tls" : "tcp", "sim"}; }
  std::uint64_t bytes_moved() override { return socket_->bytes_moved; }

 private:
  class SimBulk : public Bulk {
   public:
    SimBulk(std::shared_ptr<SimLink> link, std::size_t size) : link_(std::move(link)), size_(size) {
      link_->has_open_bulk_ = true;
    }
    ~SimBulk() override { settle(); }

    std::size_t size() const override { return size_; }
    Route route() const override { return link_->route(); }

    Task<Status> receive(Buffer into) override {
      SHUFFLED_CHECK(into.bytes.size() == size_);
      for (MutableBytes rest = into.bytes; !rest.empty();) {
        const auto packet = co_await link_->take();
        SHUFFLED_CO_TRY(packet);
        std::memcpy(rest.data(), packet->bytes.data(), packet->bytes.size());
        rest = rest.subspan(packet->bytes.size());
      }
      settle();
      co_return Status();
    }

   private:
    void settle() {
      if (std::exchange(is_settled_, true)) return;
      link_->has_open_bulk_ = false;
      link_->changed_.notify_all();
    }

    std::shared_ptr<SimLink> link_;
    std::size_t size_;
    bool is_settled_ = false;
  };

  static Task<> read_all(std::shared_ptr<SimLink> self) {
    while (auto packet = co_await self->take()) {
      // The bulk of a message was declined.
      if (packet->kind == Packet::Kind::kBulk) continue;
      self->handlers_.on_message(
          std::move(packet->bytes),
          packet->bulk_size > 0 ? std::make_unique<SimBulk>(self, packet->bulk_size) : nullptr);
      co_await TurnOn(self->loop_);
      co_await self->wait_for([&] { return !self->has_open_bulk_; });
    }
    if (!self->is_closed_) self->handlers_.on_failure(self->state_.error());
  }

  Task<Result<Packet>> take() {
    co_await wait_for([this] { return !socket_->arrived.empty(); });
    if (state_ && socket_->arrived.front().kind == Packet::Kind::kEnd) stop("Connection closed");
    SHUFFLED_CO_TRY(state_);
    Packet packet = std::move(socket_->arrived.front());
    socket_->arrived.pop_front();
    socket_->in->unread_bytes -= packet.bytes.size();
    if (const auto other = socket_->other.lock(); other->wake) other->wake();
    co_return packet;
  }

  Task<> wait_for(std::function<bool()> condition) {
    while (state_ && !condition()) co_await changed_.wait();
  }

  void stop(const char* reason) {
    if (state_) state_ = fail(Code::kUnavailable, "{}", reason);
    socket_->close();
    changed_.notify_all();
  }

  Loop& loop_;
  std::shared_ptr<Socket> socket_;
  Handlers handlers_;
  Status state_;
  bool is_closed_ = false;
  bool is_encrypted_ = false;
  bool has_open_bulk_ = false;
  std::uint64_t turns_taken_ = 0;
  std::uint64_t turns_done_ = 0;
  Signal changed_;
};

}  // namespace

std::shared_ptr<Link> make_link(Loop& loop, std::shared_ptr<Socket> socket) {
  return std::make_shared<SimLink>(loop, std::move(socket));
}

}  // namespace shuffled::sim
