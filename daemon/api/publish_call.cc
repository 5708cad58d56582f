#include <algorithm>
#include <list>

#include "daemon/api/calls.h"
#include "proto/convert.h"

namespace shuffled::calls {
namespace {

using Request = v1::PublishRequest;

// The client fills one region while the daemon writes another, and the third absorbs jitter.
constexpr std::size_t kRegionsLent = 3;
// An inline append exists twice for a moment: as gRPC received it, and parsed.
constexpr std::size_t kInlineCopies = 2;
constexpr std::size_t kReserve = 160 * kKiB;

class Publish {
 public:
  Publish(Node& node, Stream& stream)
      : counted_(node.counters.open_publishes), node_(node), stream_(stream) {}

  Task<Status> run() {
    Status outcome = co_await read_requests();
    // Discarding the bytes touches the disk.
    if (writer_) co_await node_.disk.writers.run(stream_.loop(), [this] { writer_.reset(); });
    if (!outcome) co_return co_await report(outcome.error());
    v1::PublishResponse response;
    *response.mutable_output() = to_proto(output_);
    co_return co_await stream_.write(response);
  }

 private:
  Task<Status> read_requests() {
    for (;;) {
      Request request;
      const auto got = co_await stream_.read(request);
      SHUFFLED_CO_TRY(got);
      if (!*got) co_return fail(Code::kAborted, "the call ended before its commit");
      if (request.has_begin() == (writer_ != nullptr)) {
        co_return fail(Code::kInvalidArgument,
                       "a publish has exactly one Begin, in its first request");
      }
      if (request.has_begin()) SHUFFLED_CO_TRY(begin(request.begin()));
      if (request.has_append() || request.has_commit()) {
        const auto memory = reserve_for(request.append());
        SHUFFLED_CO_TRY(memory);
        const Status stored =
            co_await node_.disk.writers.compute(stream_.loop(), [&] { return store(request); });
        if (!stored || request.has_commit()) co_return stored;
      }
      if (!window_ && !request.has_begin()) continue;
      const Status answered =
          co_await stream_.write(window_ ? lend_regions() : v1::PublishResponse());
      SHUFFLED_CO_TRY(answered);
    }
  }

  Status begin(const Request::Begin& begin) {
    const auto app = key_of(begin.app(), stream_.caller());
    SHUFFLED_TRY(app);
    auto window = node_.windows->find(begin.window_id(), stream_.caller());
    SHUFFLED_TRY(window);
    auto reserve = node_.budget.reserve(kReserve, "another publish");
    SHUFFLED_TRY(reserve);
    output_ = {node_.location, MapId{begin.map_id()}};
    auto writer = node_.store.begin_output(
        *app, {ShuffleId{begin.shuffle_id()}, output_.map_id, begin.partition_count()});
    SHUFFLED_TRY(writer);
    if (*window) window_.emplace(std::move(*window));
    reserve_ = std::move(*reserve);
    writer_ = std::move(*writer);
    return {};
  }

  Result<Reservation> reserve_for(const Request::Append& append) const {
    const std::size_t numbers =
        append.partitions_size() + append.lengths_size() + append.checksums_size();
    const std::size_t cost =
        kInlineCopies * (append.data().size() + numbers * sizeof(std::uint32_t));
    return cost <= kReserve ? Reservation()
                            : node_.budget.reserve(cost - kReserve, "an append of this size");
  }

  // Runs on a disk thread.
  Status store(const Request& request) {
    if (request.has_append()) SHUFFLED_TRY(append(request.append()));
    if (!request.has_commit()) return {};
    Status committed = commit(request.commit());
    // Before the client hears of it, so that the segment is free again for its next output.
    writer_.reset();
    return committed;
  }

  Status append(const Request::Append& append) {
    Pieces pieces{append.partitions(), append.lengths(), append.checksums(),
                  bytes_of(append.data())};
    std::list<Region> returned;
    if (append.has_region_offset()) {
      const auto lent = std::ranges::find(lent_, append.region_offset(), &Region::offset);
      if (lent == lent_.end()) {
        return fail(Code::kInvalidArgument, "no region at offset {} is lent to this call",
                    append.region_offset());
      }
      // More than the region holds is refused by the writer, as lengths that do not add up.
      const auto size = std::ranges::fold_left(pieces.lengths, std::size_t{0}, std::plus());
      pieces.data = lent->buffer().bytes.first(std::min(size, lent->size()));
      returned.splice(returned.end(), lent_, lent);
    }
    SHUFFLED_TRY(writer_->append(pieces));
    node_.counters.published_bytes += pieces.data.size();
    (returned.empty() ? node_.counters.inline_bytes : node_.counters.window_bytes) +=
        pieces.data.size();
    return {};
  }

  Status commit(const Request::Commit& commit) {
    format::CommitToken token{};
    if (commit.token().size() != token.size()) {
      return fail(Code::kInvalidArgument, "a commit token must have {} bytes, not {}", token.size(),
                  commit.token().size());
    }
    std::ranges::copy(bytes_of(commit.token()), token.begin());
    const auto committed = writer_->commit(token, commit.size());
    SHUFFLED_TRY(committed);
    output_.partition_count = committed->partition_count;
    output_.size = committed->size;
    if (committed->is_ours) return {};
    Failure lost =
        fail(Code::kAlreadyExists,
             "map {} was already committed by another attempt, with {} partitions and {} bytes",
             output_.map_id.value(), output_.partition_count, output_.size);
    lost.error().winner = output_;
    return lost;
  }

  v1::PublishResponse lend_regions() {
    // Small, since a writer holds its regions for as long as its task runs.
    const std::size_t size = std::min(window_->size() / (2 * kRegionsLent), node_.batch_size / 2);
    v1::PublishResponse response;
    while (lent_.size() < kRegionsLent) {
      auto region = window_->lend(kMaxPieceBytes, size);
      if (!region) break;
      v1::Region& message = *response.add_regions();
      message.set_offset(region->offset());
      message.set_length(region->size());
      lent_.push_back(std::move(*region));
    }
    return response;
  }

  // The client may be writing to its regions, so they stay lent until it has ended the call.
  Task<Status> report(Error error) {
    if (lent_.empty()) co_return Failure(error);
    v1::PublishResponse response;
    *response.mutable_error() = to_proto(error);
    Result<bool> is_open = (co_await stream_.write(response)).has_value();
    for (Request ignored; is_open.value_or(true);) is_open = co_await stream_.read(ignored);
    co_return Failure(error);
  }

  Counted counted_;
  Node& node_;
  Stream& stream_;
  Reservation reserve_;
  std::optional<WindowShare> window_;
  std::list<Region> lent_;
  std::unique_ptr<OutputWriter> writer_;
  Output output_;
};

}  // namespace

Task<Status> publish(Node& node, std::shared_ptr<Stream> stream) {
  Publish publish(node, *stream);
  co_return co_await publish.run();
}

}  // namespace shuffled::calls
