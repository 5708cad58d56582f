#include <algorithm>

#include "client/cpp/batch_reader.h"
#include "client/cpp/streams.h"
#include "proto/convert.h"

namespace shuffled::client {
namespace {

using std::chrono::milliseconds;

// The daemon enforces a fetch's timeout, and knows whom to blame, so it gets a little longer.
milliseconds patience_for(const FetchRequest& request) {
  return request.timeout > milliseconds(0) ? request.timeout + kLeastSilence : milliseconds(0);
}

milliseconds retry_limit(const Options& options, const FetchRequest& request) {
  return request.timeout > milliseconds(0) ? std::min(options.retry_for, request.timeout)
                                           : options.retry_for;
}

class StreamFetcher : public Fetcher {
 public:
  StreamFetcher(std::shared_ptr<Connector> connector, FetchRequest request)
      : connector_(std::move(connector)),
        request_(std::move(request)),
        reader_(request_),
        retries_(retry_limit(connector_->options(), request_)) {}

  // Asks for whatever has not been read yet.
  Status open() {
    auto session = connector_->session();
    SHUFFLED_TRY(session);
    session_ = std::move(*session);
    response_.Clear();
    next_batch_ = 0;
    releases_.Clear();
    call_ = session_.window ? session_.window->idle_fetches.take() : nullptr;
    if (!call_) call_ = session_.channel->start("ShuffleService/Fetch");
    return call_->write(start_request());
  }

  Result<const Chunk*> next() override {
    while (state_) {
      auto chunk = reader_.next();
      if (chunk && (*chunk != nullptr || is_finished_)) return chunk;
      state_ = chunk ? load_batch() : confirmed(chunk.error());
      while (!state_ && retries_.pause_after(state_.error())) state_ = open();
    }
    call_.reset();
    return Failure(state_.error());
  }

 private:
  // No daemon has seen the damage that this reader found. If they check the block too, they log it,
  // and the error gets an id. The fetch fails either way.
  Failure confirmed(Error found) {
    if (found.code != Code::kDataLoss) return Failure(std::move(found));
    daemon_verifies_ = true;
    const Cursor& at = reader_.position();
    Status checked = open();
    for (bool is_in_block = true; checked && is_in_block;) {
      checked = load_batch();
      is_in_block = checked && next_batch_ > 0 &&
                    from_proto(response_.batches(next_batch_ - 1).next()) <
                        Cursor{at.map_index, at.partition + 1};
    }
    const bool is_same =
        !checked && checked.error().code == found.code && checked.error().map_id == found.map_id;
    return Failure(is_same ? checked.error() : std::move(found));
  }

  v1::FetchRequest start_request() const {
    v1::FetchRequest message;
    v1::FetchRequest::Start& start = *message.mutable_start();
    *start.mutable_app() = to_proto(request_.app);
    start.set_shuffle_id(request_.shuffle.value());
    start.set_partition_begin(request_.partitions.begin);
    start.set_partition_end(request_.partitions.end);
    for (const Source& source : request_.sources) {
      v1::FetchRequest::Source& entry = *start.add_sources();
      *entry.mutable_location() = shuffled::to_proto(source.location);
      entry.mutable_map_ids()->Reserve(static_cast<int>(source.maps.size()));
      for (const MapId map : source.maps) entry.add_map_ids(map.value());
      entry.mutable_commit_ids()->Assign(source.commit_ids.begin(), source.commit_ids.end());
    }
    start.set_window_id(session_.window_id());
    *start.mutable_resume_at() = shuffled::to_proto(reader_.position());
    start.set_timeout_ms(milliseconds_in(request_.timeout));
    start.set_retry_for_ms(milliseconds_in(connector_->options().retry_for));
    start.set_client_verifies(!daemon_verifies_);
    return message;
  }

  Status load_batch() {
    while (next_batch_ == response_.batches_size()) {
      if (response_.has_error()) return Failure(from_proto(response_.error()));
      if (response_.complete()) return finish();
      next_batch_ = 0;
      SHUFFLED_TRY(release_regions());
      SHUFFLED_TRY(call_->read(response_, patience_for(request_)));
    }
    retries_.reset();
    const v1::Batch& batch = response_.batches(next_batch_++);
    if (!batch.has_region() || !session_.window) return reader_.load(batch, bytes_of(batch.data()));
    const auto bytes = session_.window->bytes_of(batch.region());
    SHUFFLED_TRY(bytes);
    releases_.add_released_offsets(batch.region().offset());
    return reader_.load(batch, *bytes);
  }

  Status release_regions() {
    if (releases_.released_offsets().empty()) return {};
    Status written = call_->write(releases_);
    releases_.Clear();
    return written;
  }

  Status finish() {
    if (!reader_.has_read_all()) {
      return fail(Code::kInternal, "the daemon ended the fetch before its last block");
    }
    // Every byte has been read and checked, so how the call ends no longer matters.
    if (session_.window && release_regions()) session_.window->idle_fetches.put(std::move(call_));
    call_.reset();
    is_finished_ = true;
    return {};
  }

  std::shared_ptr<Connector> connector_;
  FetchRequest request_;
  BatchReader reader_;
  Retries retries_;
  Status state_;
  bool is_finished_ = false;
  bool daemon_verifies_ = false;

  Session session_;
  std::unique_ptr<Call> call_;
  v1::FetchResponse response_;
  int next_batch_ = 0;
  // The regions of response_ that have been loaded.
  v1::FetchRequest releases_;
};

}  // namespace

Result<std::unique_ptr<Fetcher>> start_fetch(std::shared_ptr<Connector> connector,
                                             FetchRequest request) {
  const Options& options = connector->options();
  auto fetcher = std::make_unique<StreamFetcher>(std::move(connector), std::move(request));
  SHUFFLED_TRY(with_retries(options, [&] { return fetcher->open(); }));
  return fetcher;
}

}  // namespace shuffled::client
