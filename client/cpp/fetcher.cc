#include <algorithm>

#include "client/cpp/batch_reader.h"
#include "client/cpp/connector.h"
#include "proto/convert.h"

namespace shuffled::client {
namespace {

// These keep a request well within a message, and within the daemon's memory for one fetch.
constexpr std::size_t kMostMaps = 65'536;
constexpr int kMostSources = 1024;

class StreamFetcher : public Fetcher {
 public:
  StreamFetcher(std::shared_ptr<Connector> connector, FetchRequest request)
      : connector_(std::move(connector)),
        request_(std::move(request)),
        patience_(connector_->options(), request_.timeout, true) {}

  // Asks for as many of the maps that are left as one request holds.
  Status open_next_request() {
    first_map_ += std::exchange(map_count_, 0);
    message_.Clear();
    v1::FetchRequest::Start& start = *message_.mutable_start();
    *start.mutable_app() = to_proto(request_.app);
    start.set_shuffle_id(request_.shuffle.value());
    start.set_partition_begin(request_.partitions.begin);
    start.set_partition_end(request_.partitions.end);
    start.set_timeout_ms(milliseconds_in(patience_.timeout()));
    start.set_retry_for_ms(milliseconds_in(connector_->options().retry_for));
    start.set_client_verifies(true);
    start.set_any_order(request_.any_order);
    std::size_t to_pass = first_map_;
    for (const Source& source : request_.sources) {
      const std::size_t from = std::min(to_pass, source.maps.size());
      const std::size_t count = std::min(source.maps.size() - from, kMostMaps - map_count_);
      to_pass -= from;
      if (count == 0 || start.sources_size() == kMostSources) continue;
      v1::FetchRequest::Source& entry = *start.add_sources();
      *entry.mutable_location() = shuffled::to_proto(source.location);
      entry.mutable_map_ids()->Reserve(static_cast<int>(count));
      for (const MapId map : std::span(source.maps).subspan(from, count))
        entry.add_map_ids(map.value());
      if (!source.commit_ids.empty()) {
        const auto commits = std::span(source.commit_ids).subspan(from, count);
        entry.mutable_commit_ids()->Assign(commits.begin(), commits.end());
      }
      map_count_ += count;
    }
    reader_ = std::make_unique<BatchReader>(start);
    is_finished_ = map_count_ == 0;
    if (is_finished_) return {};
    return patience_.retry([this] { return open(); });
  }

  Result<const Chunk*> next() override {
    while (state_) {
      auto chunk = reader_->next();
      if (chunk && (*chunk != nullptr || is_finished_)) return chunk;
      state_ = chunk ? load_batch() : ask_again(chunk.error());
    }
    call_.reset();
    return Failure(state_.error());
  }

 private:
  // Asks for whatever has not been read yet.
  Status open() {
    call_.reset();
    auto session = connector_->session(patience_);
    SHUFFLED_TRY(session);
    session_ = std::move(*session);
    response_.Clear();
    next_batch_ = 0;
    releases_.Clear();
    call_ = session_.window ? session_.window->idle_fetches.take() : nullptr;
    if (!call_) call_ = session_.channel->start("ShuffleService/Fetch");
    message_.mutable_start()->set_window_id(session_.window_id());
    return call_->write(message_, patience_);
  }

  // No daemon knows of a mismatch that is found here. One that finds it logs it, under an id.
  Status ask_again(const Error& found) {
    v1::FetchRequest::Start& start = *message_.mutable_start();
    if (found.code != Code::kDataLoss || !start.client_verifies()) return Failure(found);
    start.set_client_verifies(false);
    const auto read = reader_->drop_batch();
    start.mutable_skipped_checksums()->Assign(read.begin(), read.end());
    start.set_skipped_source(reader_->source());
    return patience_.retry([this] { return open(); });
  }

  Status load_batch() {
    v1::FetchRequest::Start& start = *message_.mutable_start();
    if (next_batch_ > 0) {
      const v1::Cursor& end = response_.batches(next_batch_ - 1).next();
      if (start.any_order()) *start.mutable_sources(reader_->source())->mutable_resume_at() = end;
      // All before this one has been read.
      if (start.resume_at().map_index() >= reader_->first_map_of_source()) {
        *start.mutable_resume_at() = end;
      }
      start.clear_skipped_checksums();
    }
    patience_.note_progress(true);
    for (Status got = await_batch(); !got;
         got = open().and_then([this] { return await_batch(); })) {
      if (!patience_.pause_after(got.error())) return got;
    }
    if (next_batch_ == response_.batches_size()) return finish_request();
    const v1::Batch& batch = response_.batches(next_batch_++);
    if (!batch.has_region() || !session_.window) {
      return reader_->load(batch, bytes_of(batch.data()));
    }
    const auto bytes = session_.window->bytes_of(batch.region());
    SHUFFLED_TRY(bytes);
    releases_.add_released_offsets(batch.region().offset());
    return reader_->load(batch, *bytes);
  }

  // Or the end of the request.
  Status await_batch() {
    while (next_batch_ == response_.batches_size() && !response_.complete()) {
      if (response_.has_error()) return Failure(from_proto(response_.error()));
      next_batch_ = 0;
      SHUFFLED_TRY(release_regions());
      SHUFFLED_TRY(call_->read(response_, patience_));
    }
    return {};
  }

  Status release_regions() {
    if (releases_.released_offsets().empty()) return {};
    Status written = call_->write(releases_, patience_);
    releases_.Clear();
    return written;
  }

  Status finish_request() {
    if (!reader_->has_read_all()) {
      return fail(Code::kInternal, "the daemon ended the fetch before its last block");
    }
    // Every byte has been read and checked, so how the call ends no longer matters.
    if (session_.window && release_regions()) session_.window->idle_fetches.put(std::move(call_));
    call_.reset();
    return open_next_request();
  }

  std::shared_ptr<Connector> connector_;
  FetchRequest request_;
  Patience patience_;
  Status state_;
  bool is_finished_ = false;

  // The request that is being answered, and which of all the maps it names.
  v1::FetchRequest message_;
  std::uint32_t first_map_ = 0;
  std::uint32_t map_count_ = 0;
  std::unique_ptr<BatchReader> reader_;

  Session session_;
  std::unique_ptr<Call> call_;
  v1::FetchResponse response_;
  int next_batch_ = 0;
  // The regions of response_ that have been loaded.
  v1::FetchRequest releases_;
};

}  // namespace

Result<std::unique_ptr<Fetcher>> Client::fetch(FetchRequest request) const {
  for (const Source& source : request.sources) {
    if (!source.commit_ids.empty() && source.commit_ids.size() != source.maps.size()) {
      return fail(Code::kInvalidArgument, "a source has {} maps and {} commit ids",
                  source.maps.size(), source.commit_ids.size());
    }
  }
  if (request.partitions.begin == request.partitions.end) request.sources.clear();
  auto fetcher = std::make_unique<StreamFetcher>(connector_, std::move(request));
  SHUFFLED_TRY(fetcher->open_next_request());
  return fetcher;
}

}  // namespace shuffled::client
