#include "daemon/peer/connection.h"

#include <ranges>

#include "common/text.h"
#include "proto/convert.h"

namespace shuffled {
namespace {

constexpr int kTicksPerTimeout = 4;

}  // namespace

Status PeerLimits::check_allowed(const std::string& ip) const {
  if (allowed.contains(boost::asio::ip::make_address(ip))) return {};
  return fail(Code::kPermissionDenied, "{} is outside the 'peers.allow' setting", ip);
}

Connection::Connection(Loop& loop, PeerTable& table, PeerTimeouts timeouts, std::string address)
    : loop_(loop),
      table_(table),
      timeouts_(timeouts),
      address_(std::move(address)),
      state_changed_(loop),
      clock_(loop) {}

void Connection::start(Handlers handlers) {
  handlers_ = std::move(handlers);
  loop_.spawn([](std::shared_ptr<Connection> self) -> Task<> {
    co_await self->keep_time();
  }(shared_from_this()));
}

void Connection::attach(std::shared_ptr<Link> link) {
  SHUFFLED_CHECK(!closed_);
  link_ = std::move(link);
  // The link calls neither after it is closed, and keep_time() holds this object until then.
  link_->start({
      .on_message = [this](const std::string& message,
                           std::unique_ptr<Bulk> bulk) { on_message(message, std::move(bulk)); },
      .on_failure =
          [this](const Error& error) {
            // This is also how a peer ends a connection that it has dialled and no longer needs.
            const bool was_idle = handlers_.on_request && is_established_ && transfers_ == 0;
            close(was_idle ? make_error(Code::kCancelled, error.message) : error);
          },
  });
}

Status Connection::establish(const wire::Hello& own, const wire::Hello& hello) {
  if (closed_) return Failure(*closed_);
  SHUFFLED_TRY(check_hello(hello));
  // Any local user can run a relay, and have this daemon dial it. It must see no data.
  const bool is_relayed = own.accepted_at() != hello.accepted_at();
  if (own.encrypts_bulk() || hello.encrypts_bulk() || is_relayed) link_->encrypt_bulk();
  needs_rdma_ = own.needs_rdma() || hello.needs_rdma();
  Location peer = from_proto(hello.location());
  if (address_.empty()) address_ = peer.address;
  peer.address = address_;
  table_.connected(peer, hello.version(), link_->route());
  table_.whereabouts().note(peer.node_id, address_, /*is_the_node=*/true);
  for (const std::string& id : hello.former_node_ids() | std::views::take(kMostFormerIds)) {
    table_.whereabouts().note(id, address_, /*is_the_node=*/false);
  }
  is_established_ = true;
  note_life();
  state_changed_.notify_all();
  return {};
}

Task<Status> Connection::wait_until_established(const GoesOn& goes_on) {
  while (!is_established_ && !closed_) {
    const bool was_woken = co_await state_changed_.wait_until(next_beat());
    if (!was_woken) SHUFFLED_CO_TRY(goes_on());
  }
  if (closed_) co_return Failure(*closed_);
  co_return Status();
}

Task<Result<Reply>> Connection::call(wire::Frame request, GoesOn goes_on) {
  SHUFFLED_CHECK(loop_.is_current());
  if (closed_) co_return Failure(*closed_);
  const std::uint64_t id = ++last_call_id_;
  request.set_call_id(id);
  PendingCall pending{Signal(loop_)};
  calls_[id] = &pending;
  post_frame(std::move(request));
  Status is_wanted;
  while (is_wanted && !pending.reply && !closed_) {
    const bool was_woken = co_await pending.answered.wait_until(next_beat());
    if (!was_woken && goes_on) is_wanted = goes_on();
  }
  calls_.erase(id);
  last_call_ = Clock::now();
  if (pending.reply && pending.reply->frame.has_error()) {
    co_return Failure(from_proto(pending.reply->frame.error()));
  }
  if (closed_) co_return Failure(*closed_);
  if (!pending.reply) co_return Failure(is_wanted.error());
  co_return std::move(*pending.reply);
}

Task<Status> Connection::receive(Bulk& bulk, Buffer into) {
  if (closed_) co_return Failure(*closed_);
  const Status received = co_await transfer(bulk.receive(into));
  if (received) table_.transferred(address_, bulk.route(), 0, into.bytes.size());
  co_return received;
}

Task<Status> Connection::reply(std::uint64_t call_id, wire::Frame frame, Buffer bulk) {
  if (closed_) co_return Failure(*closed_);
  frame.set_call_id(call_id);
  // Counted first, so that the figure is there by the time the peer's client has its bytes.
  if (!bulk.bytes.empty()) table_.transferred(address_, link_->route(), bulk.bytes.size(), 0);
  co_return co_await transfer(link_->send(frame.SerializeAsString(), bulk));
}

bool Connection::is_heard() {
  if (!is_established_ || closed_) return false;
  const Clock::time_point now = Clock::now();
  if (now - last_heard_ >= kBeat / 2) note_moved_bytes();
  if (now - std::max(last_heard_, last_ping_) >= kBeat / 2) {
    last_ping_ = now;
    post_frame(ping_frame(/*is_reply=*/false));
  }
  return now - last_heard_ < 2 * kBeat;
}

void Connection::note_life() {
  if (!is_established_) return;
  silent_ticks_ = 0;
  last_heard_ = Clock::now();
}

// On a slow link, one transfer can outlast any time-out, and pings wait behind it.
void Connection::note_moved_bytes() {
  // More than our pings, which the kernel of a frozen peer acknowledges too.
  constexpr std::uint64_t kLeastProgress = kKiB;
  if (transfers_ == 0) return;
  const std::uint64_t moved = link_->bytes_moved();
  if (moved < std::exchange(bytes_moved_, moved) + kLeastProgress) return;
  stalled_ticks_ = 0;
  note_life();
}

void Connection::close(const Error& reason) {
  if (closed_) return;
  const auto self = shared_from_this();
  closed_ = reason;
  if (link_) link_->close();
  if (!address_.empty()) {
    table_.disconnected(address_, is_established(),
                        reason.code == Code::kCancelled ? "" : reason.message);
  }
  // Callers cannot tell a cancelled connection from any other lost one.
  if (reason.code == Code::kCancelled) closed_->code = Code::kUnavailable;
  std::exchange(handlers_, {}).on_closed(reason);
  for (const auto& [id, pending] : calls_) pending->answered.notify_all();
  state_changed_.notify_all();
  clock_.notify_all();
}

void Connection::on_message(const std::string& message, std::unique_ptr<Bulk> bulk) {
  wire::Frame frame;
  if (!frame.ParseFromString(message)) {
    close(make_error(Code::kInternal, "it sent a malformed frame"));
    return;
  }
  note_life();
  if (frame.has_ping()) {
    if (is_established() && !frame.ping().is_reply()) post_frame(ping_frame(/*is_reply=*/true));
  } else if (handlers_.on_request) {
    // A copy, because the handler may close the connection.
    auto(handlers_.on_request)(std::move(frame));
  } else if (const auto call = calls_.find(frame.call_id());
             call != calls_.end() && !call->second->reply) {
    call->second->reply.emplace(std::move(frame), std::move(bulk));
    call->second->answered.notify_all();
  }
}

// A failed send is not reported here: the link's failure, or else the clock, closes the connection.
void Connection::post_frame(wire::Frame frame) {
  loop_.spawn([](std::shared_ptr<Link> link, std::string message) -> Task<> {
    std::ignore = co_await link->send(std::move(message), Buffer());
  }(link_, frame.SerializeAsString()));
}

// Its only deadline is the clock closing the connection.
Task<Status> Connection::transfer(Task<Status> moving) {
  ++transfers_;
  const Status moved = co_await std::move(moving);
  --transfers_;
  if (closed_) co_return Failure(*closed_);
  stalled_ticks_ = 0;
  last_call_ = Clock::now();
  // Pings queue behind bulk on a slow link, so a finished transfer is a sign of life too.
  if (moved) note_life();
  co_return moved;
}

Task<> Connection::keep_time() {
  while (!closed_) {
    co_await clock_.wait_until(Clock::now() + timeouts_.silence / kTicksPerTimeout);
    if (!closed_) tick();
  }
}

void Connection::tick() {
  note_moved_bytes();
  stalled_ticks_ = transfers_ > 0 ? stalled_ticks_ + 1 : 0;
  const bool is_idle = !handlers_.on_request && calls_.empty() && transfers_ == 0 &&
                       Clock::now() - last_call_ > timeouts_.idle;
  if (++silent_ticks_ > kTicksPerTimeout || stalled_ticks_ > kTicksPerTimeout) {
    const char* what = !is_established()                  ? "no handshake"
                       : silent_ticks_ > kTicksPerTimeout ? "no heartbeat"
                                                          : "no transfer moved";
    close(make_error(Code::kUnavailable,
                     std::format("{} for {}", what, format_duration(timeouts_.silence))));
  } else if (is_established() && is_idle) {
    close(make_error(Code::kCancelled, "the connection was idle"));
  } else if (is_established() && silent_ticks_ > 1) {
    post_frame(ping_frame(/*is_reply=*/false));
  }
}

}  // namespace shuffled
