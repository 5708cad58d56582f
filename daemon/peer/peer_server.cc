#include "daemon/peer/peer_server.h"

#include <algorithm>

#include "daemon/base/log.h"

namespace shuffled {
namespace {

// Far above what a daemon's own budget lets it ask for at once.
constexpr std::size_t kMaxQueuedPulls = 16384;

}  // namespace

struct PeerServer::Session {
  std::shared_ptr<Connection> connection;
  std::string node_id;
  std::size_t queued_pulls = 0;
};

PeerServer::PeerServer(Parts parts, PeerTimeouts timeouts) : parts_(parts), timeouts_(timeouts) {
  for (std::size_t index = 0; index < parts.loops.size(); ++index) {
    per_loop_.emplace_back(parts.loops[index]);
  }
}

void PeerServer::start(const Location& self) {
  for (std::size_t index = 0; index < per_loop_.size(); ++index) {
    parts_.loops[index].run_and_wait([&] {
      per_loop_[index].self = self;
      per_loop_[index].changed.notify_all();
    });
  }
}

void PeerServer::accept(Loop& loop, std::shared_ptr<Link> link) {
  PerLoop& state = per_loop_[loop.index()];
  auto connection = std::make_shared<Connection>(loop, parts_.table, timeouts_, "");
  auto session = std::make_shared<Session>(connection);
  state.connections.insert(connection);
  connection->start({
      .on_request =
          [this, session, &state, &loop](wire::Frame request) {
            ++state.requests;
            loop.spawn(serve(session, std::move(request)));
          },
      .on_closed = [&state, connection] { state.connections.erase(connection); },
  });
  connection->attach(std::move(link));
}

void PeerServer::stop() {
  for (std::size_t index = 0; index < per_loop_.size(); ++index) {
    parts_.loops[index].run_and_wait(drain(per_loop_[index]));
  }
}

Task<> PeerServer::drain(PerLoop& state) {
  for (const auto& connection : std::set(state.connections)) {
    connection->close(make_error(Code::kCancelled, "the daemon is stopping"));
  }
  while (state.requests > 0) co_await state.changed.wait();
}

Task<> PeerServer::serve(std::shared_ptr<Session> session, wire::Frame request) {
  PerLoop& state = per_loop_[session->connection->loop().index()];
  while (!state.self) co_await state.changed.wait();
  const Status answered = co_await answer(*session, request, *state.self);
  if (!answered) {
    co_await session->connection->reply(request.call_id(), error_frame(answered.error()));
  }
  if (--state.requests == 0) state.changed.notify_all();
}

Task<Status> PeerServer::answer(Session& session, const wire::Frame& request,
                                const Location& self) {
  Connection& connection = *session.connection;
  if (connection.is_established() == request.has_hello()) {
    co_return fail(Code::kFailedPrecondition, "a connection starts with exactly one hello");
  }
  if (!request.node_id().empty() && request.node_id() != self.node_id) {
    co_return fail(Code::kDataLoss,
                   "node {} is gone with its data, and node {} now has its address",
                   request.node_id(), self.node_id);
  }
  wire::Frame reply;
  switch (request.body_case()) {
    case wire::Frame::kPull:
      co_return co_await answer_pull(session, request);
    case wire::Frame::kRemove:
      co_return co_await answer_remove(connection, request);
    case wire::Frame::kHello: {
      const Status established = connection.establish(request.hello());
      if (!established) {
        log::warning("refused peer {}: {}", request.hello().location().address(),
                     established.error().message);
      }
      SHUFFLED_CO_TRY(established);
      session.node_id = request.hello().location().node_id();
      reply = hello_frame(self);
      break;
    }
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
  co_await connection.reply(request.call_id(), std::move(reply));
  co_return Status();
}

Task<Status> PeerServer::answer_pull(Session& session, const wire::Frame& request) {
  const auto selection = selection_in(request.pull());
  SHUFFLED_CO_TRY(selection);
  if (session.queued_pulls >= kMaxQueuedPulls) {
    co_return fail(Code::kResourceExhausted, "{} pulls are queued already", kMaxQueuedPulls);
  }

  ++session.queued_pulls;
  const Buffer buffer = co_await parts_.buffers.take(session.connection->loop(), session.node_id);
  --session.queued_pulls;
  const Status sent = co_await send_batch(*session.connection, request, *selection, buffer);
  parts_.buffers.put_back(buffer, session.node_id);
  co_return sent;
}

Task<Status> PeerServer::send_batch(Connection& connection, const wire::Frame& request,
                                    const Selection& selection, Buffer buffer) {
  if (connection.is_closed()) co_return Status();
  const MutableBytes room =
      buffer.bytes.first(std::min<std::size_t>(buffer.bytes.size(), request.pull().capacity()));
  const auto layout = co_await parts_.disk.readers.compute(
      connection.loop(), [&] { return parts_.store.gather(selection, room); });
  SHUFFLED_CO_TRY(layout);
  parts_.counters.served_bytes += layout->data_size;
  co_await connection.reply(request.call_id(), pulled_frame(*layout),
                            buffer.first(layout->total_size()));
  co_return Status();
}

Task<Status> PeerServer::answer_remove(Connection& connection, const wire::Frame& request) {
  const auto app = from_proto(request.remove().app());
  SHUFFLED_CO_TRY(app);
  std::optional<ShuffleId> shuffle;
  if (request.remove().has_shuffle_id()) shuffle = ShuffleId{request.remove().shuffle_id()};
  const auto removed = co_await parts_.disk.writers.compute(
      connection.loop(), [&] { return parts_.store.remove(*app, shuffle); });
  SHUFFLED_CO_TRY(removed);
  wire::Frame reply;
  reply.mutable_removed()->set_outputs(removed->outputs);
  reply.mutable_removed()->set_bytes(removed->bytes);
  co_await connection.reply(request.call_id(), std::move(reply));
  co_return Status();
}

}  // namespace shuffled
