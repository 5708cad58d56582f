// A fetch of more maps than one request holds, as one fetch after another.
#include <algorithm>
#include <deque>

#include "client/cpp/streams.h"

namespace shuffled::client {
namespace {

// In a request: the most that a map id and its commit id take, and all else for a source.
constexpr std::size_t kMapBytes = 18;
constexpr std::size_t kSourceBytes = 32;
constexpr std::size_t kRequestBytes = 3 * kMiB;

std::size_t size_of(const Location& location) {
  return kSourceBytes + location.address.size() + location.node_id.size();
}

template <typename Id>
std::vector<Id> part_of(const std::vector<Id>& ids, std::size_t from, std::size_t count) {
  const auto part = ids.empty() ? std::span<const Id>() : std::span(ids).subspan(from, count);
  return {part.begin(), part.end()};
}

std::deque<FetchRequest> split(FetchRequest request) {
  const std::vector<Source> sources = std::exchange(request.sources, {});
  std::deque<FetchRequest> parts;
  std::size_t size = kRequestBytes;
  for (const Source& source : sources) {
    for (std::size_t done = 0; done < source.maps.size();) {
      if (size + kMapBytes > kRequestBytes) {
        parts.push_back(request);
        size = 0;
      }
      const std::size_t count =
          std::min(source.maps.size() - done, (kRequestBytes - size) / kMapBytes);
      parts.back().sources.emplace_back(source.location, part_of(source.maps, done, count),
                                        part_of(source.commit_ids, done, count));
      size += size_of(source.location) + count * kMapBytes;
      done += count;
    }
  }
  return parts;
}

class LongFetcher : public Fetcher {
 public:
  LongFetcher(std::shared_ptr<Connector> connector, std::deque<FetchRequest> parts)
      : connector_(std::move(connector)), parts_(std::move(parts)) {
    start_next();
  }

  Result<const Chunk*> next() override {
    for (;; start_next()) {
      SHUFFLED_TRY(current_);
      auto chunk = (*current_)->next();
      if (!chunk || *chunk != nullptr || parts_.empty()) return chunk;
    }
  }

 private:
  void start_next() {
    current_ = start_fetch(connector_, std::move(parts_.front()));
    parts_.pop_front();
  }

  std::shared_ptr<Connector> connector_;
  std::deque<FetchRequest> parts_;
  Result<std::unique_ptr<Fetcher>> current_;
};

}  // namespace

Result<std::unique_ptr<Fetcher>> start_fetch_of_any_length(std::shared_ptr<Connector> connector,
                                                           FetchRequest request) {
  std::size_t size = 0;
  for (const Source& source : request.sources) {
    if (!source.commit_ids.empty() && source.commit_ids.size() != source.maps.size()) {
      return fail(Code::kInvalidArgument, "a source has {} maps and {} commit ids",
                  source.maps.size(), source.commit_ids.size());
    }
    if (!source.maps.empty()) size += size_of(source.location) + source.maps.size() * kMapBytes;
  }
  if (size <= kRequestBytes) return start_fetch(std::move(connector), std::move(request));
  return std::make_unique<LongFetcher>(std::move(connector), split(std::move(request)));
}

}  // namespace shuffled::client
