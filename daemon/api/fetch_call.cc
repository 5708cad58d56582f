#include <vector>

#include "daemon/api/batch_message.h"
#include "daemon/api/calls.h"
#include "proto/convert.h"

namespace shuffled::calls {
namespace {

// Batches that are ready share a response up to this size. One more still fits in a message.
constexpr std::size_t kFullResponseBytes = 256 * kKiB;

Result<FetchPlan> plan_for(const Node& node, const Caller& caller,
                           const v1::FetchRequest::Start& start) {
  auto app = key_of(start.app(), caller);
  SHUFFLED_TRY(app);
  auto window = node.windows->find(start.window_id(), caller);
  SHUFFLED_TRY(window);
  FetchPlan plan{
      .app = std::move(*app),
      .shuffle = ShuffleId{start.shuffle_id()},
      .partitions = {start.partition_begin(), start.partition_end()},
      .resume_at = from_proto(start.resume_at()),
      .timeout = start.timeout_ms() == 0 ? node.fetch_timeout
                                         : std::chrono::milliseconds(start.timeout_ms()),
      .window = std::move(*window),
  };
  for (const v1::FetchRequest::Source& source : start.sources()) {
    if (source.map_ids().empty()) continue;
    auto location = checked_location(source.location());
    SHUFFLED_TRY(location);
    plan.sources.emplace_back(std::move(*location), source.map_ids().size());
    plan.map_ids.insert(plan.map_ids.end(), source.map_ids().begin(), source.map_ids().end());
  }
  return plan;
}

class FetchCall {
 public:
  FetchCall(std::shared_ptr<Stream> stream, std::shared_ptr<Fetch> fetch, bool verify)
      : stream_(std::move(stream)), fetch_(std::move(fetch)), verify_(verify) {}

  Task<Status> run() {
    stream_->on_cancel(
        [fetch = fetch_] { fetch->abort(make_error(Code::kCancelled, "the call was cancelled")); });
    if (!fetch_->plan().window) co_return co_await send_batches();
    // The call lasts until the client has ended its side, because until then it may be reading.
    std::vector<Task<>> both;
    both.push_back(send_batches_or_error());
    both.push_back(read_releases());
    co_await run_together(stream_->loop(), std::move(both));
    co_return outcome_;
  }

 private:
  Task<Status> send_batches() {
    for (bool is_complete = false; !is_complete;) {
      v1::FetchResponse response;
      std::vector<const Space*> done_once_sent;
      const Status filled = co_await fill(response, done_once_sent);
      is_complete = filled && fetch_->is_complete();
      response.set_complete(is_complete);
      if (is_complete || !response.batches().empty()) {
        const Status written = co_await stream_->write(response);
        SHUFFLED_CO_TRY(written);
      }
      SHUFFLED_CO_TRY(filled);
      for (const Space* space : done_once_sent) fetch_->release(space);
    }
    co_return Status();
  }

  Task<Status> fill(v1::FetchResponse& response, std::vector<const Space*>& done_once_sent) {
    for (std::size_t size = 0; !fetch_->is_complete() && size < kFullResponseBytes;) {
      if (!response.batches().empty() && !fetch_->has_ready_batch()) break;
      const auto batch = co_await fetch_->next();
      SHUFFLED_CO_TRY(batch);
      v1::Batch message;
      SHUFFLED_CO_TRY(describe_batch(fetch_->plan(), *batch, verify_, message));
      if (!message.has_region()) done_once_sent.push_back(batch->space);
      size += message.data().size() + (batch->layout.piece_count + 2) * sizeof(PieceRow);
      *response.add_batches() = std::move(message);
    }
    co_return Status();
  }

  Task<> send_batches_or_error() {
    outcome_ = co_await send_batches();
    if (outcome_) co_return;
    fetch_->abort(outcome_.error());
    v1::FetchResponse response;
    *response.mutable_error() = to_proto(outcome_.error());
    std::ignore = co_await stream_->write(response);
  }

  Task<> read_releases() {
    for (;;) {
      v1::FetchRequest request;
      const auto got = co_await stream_->read(request);
      if (got && !*got) break;
      const Status released = got ? release(request) : Failure(got.error());
      if (!released) fetch_->abort(released.error());
    }
    fetch_->abort(make_error(Code::kCancelled, "the client ended the fetch early"));
  }

  Status release(const v1::FetchRequest& request) {
    if (request.has_start()) return fail(Code::kInvalidArgument, "a fetch has exactly one Start");
    for (const std::uint64_t offset : request.released_offsets()) {
      if (!fetch_->release_region(offset))
        return fail(Code::kInvalidArgument, "no region at offset {} is lent to this call", offset);
    }
    return {};
  }

  std::shared_ptr<Stream> stream_;
  std::shared_ptr<Fetch> fetch_;
  bool verify_;
  Status outcome_;
};

// Apart, so that the request is freed before the fetch runs.
Task<Result<FetchCall>> start_fetch(Node& node, std::shared_ptr<Stream> stream) {
  v1::FetchRequest request;
  const Status got = co_await stream->read_first(request);
  SHUFFLED_CO_TRY(got);
  if (!request.has_start())
    co_return fail(Code::kInvalidArgument, "a fetch's first request must have a Start");
  auto plan = plan_for(node, stream->caller(), request.start());
  SHUFFLED_CO_TRY(plan);
  const Fetch::Parts parts{node.store,  node.peers,    node.disk,
                           node.budget, node.counters, node.batch_size};
  auto fetch = Fetch::start(parts, stream->loop(), std::move(*plan));
  SHUFFLED_CO_TRY(fetch);
  co_return FetchCall(std::move(stream), std::move(*fetch), !request.start().client_verifies());
}

}  // namespace

Task<Status> fetch(Node& node, std::shared_ptr<Stream> stream) {
  auto call = co_await start_fetch(node, std::move(stream));
  SHUFFLED_CO_TRY(call);
  co_return co_await call->run();
}

}  // namespace shuffled::calls
