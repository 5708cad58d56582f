#include "daemon/peer/peer_server.h"

#include <algorithm>

#include "common/checksum.h"
#include "daemon/base/log.h"

namespace shuffled {
namespace {

// Far above what a daemon's own budget lets it ask for at once.
constexpr std::size_t kMaxQueuedPulls = 16384;
constexpr std::size_t kMostProbes = 8;
constexpr std::size_t kMostRequestsInHandshake = 8;
constexpr std::ptrdiff_t kMostHandshakesOfOneHost = 256;
// From outside the allowed subnets. They are kept only to be told so.
constexpr std::ptrdiff_t kMostOutsiders = 16;

void log_failed_fetch(const Connection& reader, std::uint64_t fetch_id, const std::string& why) {
  log::failure(std::format("error id {}: a fetch by peer {} failed: {:.2000}",
                           error_id_of(fetch_id), reader.address(), why));
}

}  // namespace

struct PeerServer::Session {
  std::shared_ptr<Connection> connection;
  Greeter greeter;
  std::string node_id;
  std::size_t greetings = 0;
  std::size_t queued_pulls = 0;
  std::size_t probes = 0;
};

PeerServer::PeerServer(Parts parts, PeerTimeouts timeouts) : parts_(parts), timeouts_(timeouts) {
  for (std::size_t index = 0; index < parts.loops.size(); ++index) {
    per_loop_.emplace_back(parts.loops[index]);
  }
}

void PeerServer::start(const PeerIdentity& self) {
  for (std::size_t index = 0; index < per_loop_.size(); ++index) {
    parts_.loops[index].run_and_wait([&] {
      per_loop_[index].self = self;
      per_loop_[index].changed.notify_all();
    });
  }
}

void PeerServer::accept(Loop& loop, std::shared_ptr<Link> link, const asio::ip::address& from) {
  PerLoop& state = per_loop_[loop.index()];
  if (const Status room = check_room(state, from); !room) {
    log_refusal(state, from, room.error());
    link->close();
    return;
  }
  auto connection = std::make_shared<Connection>(loop, parts_.table, timeouts_, "");
  auto session = std::make_shared<Session>(connection, Greeter(parts_.trust, from));
  state.connections.emplace(connection, from);
  connection->start({
      .on_request =
          [this, session, &state, &loop](wire::Frame request) {
            // Replies would otherwise pile up without bound for a stranger that reads none.
            if (!session->connection->is_established() &&
                ++session->greetings > kMostRequestsInHandshake) {
              session->connection->close(make_error(Code::kPermissionDenied, "no valid handshake"));
              return;
            }
            ++state.requests;
            loop.spawn(serve(session, std::move(request)));
          },
      .on_closed =
          [&state, connection, from](const Error& reason) {
            if (reason.code == Code::kPermissionDenied) log_refusal(state, from, reason);
            state.connections.erase(connection);
          },
  });
  connection->attach(std::move(link));
}

// Nobody who has yet to be believed can take the places of those who are.
Status PeerServer::check_room(const PerLoop& state, const asio::ip::address& from) const {
  const PeerTrust& trust = parts_.trust;
  if (state.connections.size() >= trust.most_connections) {
    return fail(Code::kResourceExhausted, "'limits.peers' is reached");
  }
  const bool is_outsider = !trust.allowed.contains(from);
  const auto rivals = std::ranges::count_if(state.connections, [&](const auto& entry) {
    return !entry.first->is_established() &&
           (is_outsider ? !trust.allowed.contains(entry.second) : entry.second == from);
  });
  if (rivals < (is_outsider ? kMostOutsiders : kMostHandshakesOfOneHost)) return {};
  return fail(Code::kResourceExhausted, "too many handshakes are unfinished");
}

void PeerServer::stop() {
  // All first, since one loop's pulls may be waiting for buffers that another's connection holds.
  for (std::size_t index = 0; index < per_loop_.size(); ++index) {
    parts_.loops[index].run_and_wait([&state = per_loop_[index]] {
      for (const auto& [connection, from] : auto(state.connections)) {
        connection->close(make_error(Code::kCancelled, "the daemon is stopping"));
      }
    });
  }
  for (std::size_t index = 0; index < per_loop_.size(); ++index) {
    parts_.loops[index].run_and_wait(drain(per_loop_[index]));
  }
}

Task<> PeerServer::drain(PerLoop& state) {
  while (state.requests > 0) co_await state.changed.wait();
}

Task<> PeerServer::serve(std::shared_ptr<Session> session, wire::Frame request) {
  PerLoop& state = per_loop_[session->connection->loop().index()];
  while (!state.self) co_await state.changed.wait();
  Task<Status> answering = session->connection->is_established()
                               ? answer(*session, request, state.self->location)
                               : greet(*session, request, state);
  const Status answered = co_await std::move(answering);
  if (!answered) {
    std::ignore =
        co_await session->connection->reply(request.call_id(), error_frame(answered.error()));
  }
  if (--state.requests == 0) state.changed.notify_all();
}

// A stranger must not be able to fill the log.
void PeerServer::log_refusal(PerLoop& state, const asio::ip::address& from, const Error& reason) {
  if (Clock::now() < state.quiet_until) return;
  state.quiet_until = Clock::now() + std::chrono::seconds(1);
  log::warning("refused a peer at {}: {:.300}", from.to_string(), reason.message);
}

Task<Status> PeerServer::greet(Session& session, const wire::Frame& request, PerLoop& state) {
  auto reply = session.greeter.answer(request, state.self.value());
  if (!reply) log_refusal(state, session.greeter.from(), reply.error());
  SHUFFLED_CO_TRY(reply);
  if (const wire::Hello* peer = session.greeter.peer()) {
    SHUFFLED_CO_TRY(session.connection->establish(*peer));
    session.node_id = peer->location().node_id();
  }
  co_return co_await session.connection->reply(request.call_id(), std::move(*reply));
}

Task<Status> PeerServer::answer(Session& session, const wire::Frame& request,
                                const Location& self) {
  Connection& connection = *session.connection;
  const std::string& meant_for = request.node_id();
  // Its data may be whole elsewhere, so no loss is claimed.
  if (!meant_for.empty() && meant_for != self.node_id &&
      !parts_.store.directories().identity().was(meant_for)) {
    co_return fail(Code::kUnavailable, "node {:.64} is not at this address any more; node {} is",
                   meant_for, self.node_id);
  }
  wire::Frame reply;
  switch (request.body_case()) {
    case wire::Frame::kPull:
      co_return co_await answer_pull(session, request);
    case wire::Frame::kRemove:
      co_return co_await answer_remove(connection, request);
    case wire::Frame::kProbe:
      co_return co_await answer_probe(session, request);
    case wire::Frame::kComplaint:
      log_failed_fetch(connection, request.complaint().fetch_id(), request.complaint().message());
      reply.mutable_complaint();
      break;
    case wire::Frame::kRenew: {
      const auto app = from_proto(request.renew().app());
      SHUFFLED_CO_TRY(app);
      parts_.store.registry().renew(*app);
      reply.mutable_renewed();
      break;
    }
    default:
      co_return fail(Code::kFailedPrecondition, "shuffled {} does not know this request", kVersion);
  }
  co_return co_await connection.reply(request.call_id(), std::move(reply));
}

Task<Status> PeerServer::answer_pull(Session& session, const wire::Frame& request) {
  Status sent = co_await send_batch(session, request);
  if (sent) co_return sent;
  parts_.counters.failed_pulls.add(sent.error());
  log_failed_fetch(*session.connection, request.pull().fetch_id(), sent.error().message);
  sent.error().id = error_id_of(request.pull().fetch_id());
  co_return sent;
}

Task<Status> PeerServer::send_batch(Session& session, const wire::Frame& request) {
  auto selection = selection_in(request.pull());
  SHUFFLED_CO_TRY(selection);
  if (parts_.store.directories().identity().was(request.node_id())) {
    selection->former_node_id = request.node_id();
  }
  if (session.queued_pulls >= kMaxQueuedPulls) {
    co_return fail(Code::kResourceExhausted, "{} pulls are queued already", kMaxQueuedPulls);
  }

  Connection& connection = *session.connection;
  const Flow flow = selection->app.flow();
  ++session.queued_pulls;
  std::optional<Stage::Step> step(parts_.counters.waiting_for_send_buffer);
  auto loan = co_await parts_.buffers.take(connection.loop(), session.node_id, flow);
  step.reset();
  --session.queued_pulls;
  if (connection.is_closed()) co_return fail(Code::kUnavailable, "the connection was lost");

  Buffer buffer = loan->buffer();
  const auto splices = connection.link().takes_splices() ? std::make_shared<Splices>() : nullptr;
  buffer.splices = splices.get();
  const std::size_t room = std::min<std::size_t>(buffer.bytes.size(), request.pull().capacity());
  auto gather = [&store = parts_.store, selection = std::move(*selection), loan, room, splices] {
    return store.gather(selection, loan->buffer().bytes.first(room), splices.get());
  };
  const auto layout =
      co_await parts_.disk.readers.compute(connection.loop(), flow, std::move(gather));
  // A job that has finished has let go of its share.
  if (!layout && loan.use_count() > 1) loan->write_off();
  SHUFFLED_CO_TRY(layout);
  parts_.counters.served_bytes += layout->data_size;
  if (splices) parts_.counters.spliced_bytes += splices->size();
  step.emplace(parts_.counters.sending);
  co_return co_await connection.reply(request.call_id(), pulled_frame(*layout),
                                      buffer.first(layout->total_size()));
}

Task<Status> PeerServer::answer_probe(Session& session, const wire::Frame& request) {
  if (session.probes >= kMostProbes) {
    co_return fail(Code::kResourceExhausted, "{} probes are under way already", kMostProbes);
  }
  ++session.probes;
  Connection& connection = *session.connection;
  const auto loan = co_await parts_.buffers.take(connection.loop(), session.node_id, Flow{0});
  const Buffer buffer = loan->buffer().first(
      std::min({loan->buffer().bytes.size(), std::size_t{request.probe().size()}, kMiB}));
  // All of them, since the buffer holds what some app last sent.
  std::ranges::generate(buffer.bytes, [state = random_value<std::uint32_t>()]() mutable {
    state = state * 1664525 + 1013904223;
    return static_cast<std::byte>(state >> 24U);
  });
  wire::Frame reply;
  reply.mutable_probe()->set_checksum(checksum_of(buffer.bytes));
  const Status sent = co_await connection.reply(request.call_id(), std::move(reply), buffer);
  --session.probes;
  co_return sent;
}

Task<Status> PeerServer::answer_remove(Connection& connection, const wire::Frame& request) {
  const auto app = from_proto(request.remove().app());
  SHUFFLED_CO_TRY(app);
  std::optional<ShuffleId> shuffle;
  if (request.remove().has_shuffle_id()) shuffle = ShuffleId{request.remove().shuffle_id()};
  auto remove = [&store = parts_.store, app = *app, shuffle] { return store.remove(app, shuffle); };
  const auto removed =
      co_await parts_.disk.writers.compute(connection.loop(), app->flow(), std::move(remove));
  SHUFFLED_CO_TRY(removed);
  wire::Frame reply;
  reply.mutable_removed()->set_outputs(removed->outputs);
  reply.mutable_removed()->set_bytes(removed->bytes);
  co_return co_await connection.reply(request.call_id(), std::move(reply));
}

}  // namespace shuffled
