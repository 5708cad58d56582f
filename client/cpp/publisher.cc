#include <algorithm>
#include <cstring>
#include <deque>

#include "client/cpp/connector.h"
#include "common/checksum.h"
#include "common/random.h"
#include "proto/convert.h"

namespace shuffled::client {
namespace {

// These keep an append within what the daemon reserves for each publish.
constexpr int kMaxPiecesInRegion = 4096;
constexpr int kMaxPiecesInline = 1024;

// What all attempts at one output share. By the token, the daemon knows a commit that landed late.
struct Attempts {
  Attempts(std::shared_ptr<Connector> through, const App& app, ShuffleId shuffle, MapId map,
           std::uint32_t partition_count)
      : connector(std::move(through)) {
    *begin.mutable_app() = to_proto(app);
    begin.set_shuffle_id(shuffle.value());
    begin.set_map_id(map.value());
    begin.set_partition_count(partition_count);
    begin.set_first_attempt_unix_micros(std::chrono::system_clock::now().time_since_epoch() /
                                        std::chrono::microseconds(1));
  }

  std::shared_ptr<Connector> connector;
  v1::PublishRequest::Begin begin;
  std::array<char, 16> token = random_value<std::array<char, 16>>();
  Patience patience{connector->options()};
};

class StreamPublisher : public Publisher {
 public:
  explicit StreamPublisher(std::shared_ptr<Attempts> attempts)
      : attempts_(std::move(attempts)), begin_(attempts_->begin), patience_(attempts_->patience) {}

  Status open() {
    auto session = attempts_->connector->session(patience_);
    SHUFFLED_TRY(session);
    session_ = std::move(*session);
    call_ = session_.window ? session_.window->idle_publishes.take() : nullptr;
    if (!call_) call_ = session_.channel->start("ShuffleService/Publish");
    v1::PublishRequest request;
    *request.mutable_begin() = begin_;
    request.mutable_begin()->set_window_id(session_.window_id());
    request.mutable_begin()->set_keep_call(session_.window != nullptr);
    unanswered_ = 0;
    SHUFFLED_TRY(send(request));
    return read_answer().transform([](const auto& /*response*/) {});
  }

  Status write(std::uint32_t partition, Bytes bytes) override {
    SHUFFLED_TRY(state_);
    if (output_) {
      return fail(Code::kFailedPrecondition, "map {} is committed already", begin_.map_id());
    }
    const Status written = append(partition, bytes);
    if (written) return {};
    // What was sent went with the daemon, so unlike other calls this one cannot be resumed.
    const Error& error = written.error();
    return end(
        error.code == Code::kUnavailable && !error.was_waited_out
            ? Error{Code::kAborted, Scope::kLocalDaemon, error.message + "; publish it again"}
            : error);
  }

  Result<Output> commit() override {
    SHUFFLED_TRY(state_);
    if (output_) return *output_;
    seal_append();
    pending_.mutable_commit()->set_token(attempts_->token.data(), attempts_->token.size());
    pending_.mutable_commit()->set_size(size_);
    Result<Output> outcome = send(pending_).and_then([this] { return read_output(); });
    if (!outcome && patience_.pause_after(outcome.error(), {Code::kUnavailable})) {
      outcome = patience_.retry([this] { return repeat_commit(); });
    }
    if (!outcome) return end(outcome.error());
    if (is_call_kept_ && session_.window) {
      session_.window->idle_publishes.put(std::move(call_));
    } else {
      std::ignore = call_->finish(patience_);
    }
    return output_.emplace(std::move(*outcome));
  }

 private:
  // Ends the call at once, so that the daemon frees what it holds for it.
  Failure end(const Error& error) {
    call_.reset();
    state_ = Failure(error);
    return Failure(error);
  }

  Status append(std::uint32_t partition, Bytes bytes) {
    if (partition >= begin_.partition_count()) {
      return fail(Code::kOutOfRange, "partition {} is out of range: the output has {} partitions",
                  partition, begin_.partition_count());
    }
    v1::PublishRequest::Append& pieces = *pending_.mutable_append();
    while (!bytes.empty()) {
      const int last = pieces.partitions_size() - 1;
      const bool extends = last >= 0 && pieces.partitions(last) == partition &&
                           pieces.lengths(last) < kMaxPieceBytes;
      const Bytes part = bytes.first(
          std::min(bytes.size(), kMaxPieceBytes - (extends ? pieces.lengths(last) : 0)));
      // A piece is not split to fill the buffer: a block of one piece is the fastest to find.
      if (part.size() > buffer_.size() - used_ ||
          last + 1 == (region_offset_ ? kMaxPiecesInRegion : kMaxPiecesInline)) {
        SHUFFLED_TRY(switch_buffer());
        continue;
      }
      std::memcpy(&buffer_[used_], part.data(), part.size());
      if (extends) {
        pieces.set_lengths(last, pieces.lengths(last) + part.size());
        pieces.set_checksums(last, checksum_of(part, pieces.checksums(last)));
      } else {
        pieces.add_partitions(partition);
        pieces.add_lengths(part.size());
        pieces.add_checksums(checksum_of(part));
      }
      used_ += part.size();
      size_ += part.size();
      bytes = bytes.subspan(part.size());
    }
    return {};
  }

  void seal_append() {
    if (region_offset_) {
      pending_.mutable_append()->set_region_offset(*region_offset_);
    } else {
      pending_.mutable_append()->set_data(text_of(buffer_.first(used_)));
    }
  }

  Status switch_buffer() {
    if (used_ > 0) {
      seal_append();
      SHUFFLED_TRY(send(pending_));
      patience_.note_progress(false);
      pending_.mutable_append()->Clear();
      used_ = 0;
    }
    while (regions_.empty() && unanswered_ > 0) SHUFFLED_TRY(read_answer());
    if (regions_.empty()) {
      inline_buffer_.resize(kMaxPieceBytes);
      buffer_ = inline_buffer_;
      region_offset_.reset();
      return {};
    }
    const auto bytes = session_.window->bytes_of(regions_.front());
    SHUFFLED_TRY(bytes);
    buffer_ = *bytes;
    region_offset_ = regions_.front().offset();
    regions_.pop_front();
    return {};
  }

  Status send(const v1::PublishRequest& request) {
    if (session_.window || request.has_begin() || request.has_commit()) ++unanswered_;
    return call_->write(request, patience_);
  }

  Result<v1::PublishResponse> read_answer() {
    v1::PublishResponse response;
    SHUFFLED_TRY(call_->read(response, patience_));
    if (response.has_error()) return Failure(from_proto(response.error()));
    patience_.note_progress(false);
    --unanswered_;
    if (session_.window) {
      regions_.insert(regions_.end(), response.regions().begin(), response.regions().end());
    }
    return response;
  }

  Result<Output> read_output() {
    for (;;) {
      const auto response = read_answer();
      SHUFFLED_TRY(response);
      is_call_kept_ = response->call_is_kept();
      if (response->has_output()) return from_proto(response->output());
    }
  }

  // The answer was lost. With the same token and no bytes, this succeeds if the commit took effect.
  Result<Output> repeat_commit() {
    const auto channel = attempts_->connector->channel(patience_);
    SHUFFLED_TRY(channel);
    call_ = (*channel)->start("ShuffleService/Publish");
    *pending_.mutable_begin() = begin_;
    pending_.clear_append();
    SHUFFLED_TRY(send(pending_));
    return read_output();
  }

  std::shared_ptr<Attempts> attempts_;
  const v1::PublishRequest::Begin& begin_;
  Patience& patience_;
  Session session_;
  std::unique_ptr<Call> call_;
  bool is_call_kept_ = false;
  int unanswered_ = 0;
  std::deque<v1::Region> regions_;

  // The append that is being filled, in a region or else in inline_buffer_.
  v1::PublishRequest pending_;
  MutableBytes buffer_;
  std::size_t used_ = 0;
  std::optional<std::uint64_t> region_offset_;
  std::vector<std::byte> inline_buffer_;

  std::uint64_t size_ = 0;
  Status state_;
  std::optional<Output> output_;
};

Result<std::unique_ptr<Publisher>> start_attempt(const std::shared_ptr<Attempts>& attempts) {
  auto publisher = std::make_unique<StreamPublisher>(attempts);
  SHUFFLED_TRY(attempts->patience.retry([&] { return publisher->open(); }));
  return publisher;
}

}  // namespace

Result<std::unique_ptr<Publisher>> Client::publish(const App& app, ShuffleId shuffle, MapId map,
                                                   std::uint32_t partition_count) const {
  return start_attempt(std::make_shared<Attempts>(connector_, app, shuffle, map, partition_count));
}

Result<Output> Client::publish(const App& app, ShuffleId shuffle, MapId map,
                               std::uint32_t partition_count, const Content& content) const {
  const auto attempts = std::make_shared<Attempts>(connector_, app, shuffle, map, partition_count);
  for (;;) {
    auto output = start_attempt(attempts).and_then([&](const auto& publisher) {
      return content(*publisher).and_then([&] { return publisher->commit(); });
    });
    if (output || !attempts->patience.pause_after(output.error(),
                                                  {Code::kAborted, Code::kResourceExhausted})) {
      return output;
    }
  }
}

}  // namespace shuffled::client
