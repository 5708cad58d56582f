#include "daemon/store/gather.h"

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstring>

#include "daemon/store/output_reader.h"

namespace shuffled {
namespace {

// Outputs are looked up a group at a time: one lock, and their cache misses overlap.
constexpr std::size_t kGroupSize = 32;
// Cold blocks cost a seek each, and other apps are waiting for the thread.
constexpr std::chrono::milliseconds kLongestTurn{500};

class Gatherer {
 public:
  Gatherer(const Shuffle& shuffle, MappingCache& mappings, const Selection& selection,
           MutableBytes into)
      : shuffle_(shuffle),
        mappings_(mappings),
        selection_(selection),
        into_(into),
        next_(selection.from) {
    rows_.reserve(std::min(max_pieces_in(into.size()), selection.map_ids.size()));
  }

  Result<BatchLayout> run() {
    Status outcome;
    const auto started = std::chrono::steady_clock::now();
    for (std::span rest(selection_.map_ids); !rest.empty() && outcome && !full_;) {
      const std::size_t count = std::min(kGroupSize, rest.size());
      outcome = gather_group(rest.first(count));
      rest = rest.subspan(count);
      if (std::chrono::steady_clock::now() - started > kLongestTurn) break;
    }
    if (!outcome && rows_.empty()) return blame_output(outcome.error());
    const Bytes table = std::as_bytes(std::span(rows_));
    if (!table.empty()) std::memcpy(&into_[size_], table.data(), table.size());
    return BatchLayout{static_cast<std::uint32_t>(size_), static_cast<std::uint32_t>(rows_.size()),
                       next_, checksum_of(table)};
  }

 private:
  Status gather_group(std::span<const std::uint64_t> map_ids) {
    std::array<StoredOutput, kGroupSize> storage;
    const std::span outputs = std::span(storage).first(map_ids.size());
    shuffle_.find(map_ids, outputs);
    prefetch(outputs, OutputReader::prefetch_entry);
    prefetch(outputs, OutputReader::prefetch_piece);
    for (const StoredOutput& output : outputs) {
      SHUFFLED_TRY(gather_output(output));
      if (full_) break;
      next_ = {next_.map_index + 1, selection_.partitions.begin, 0};
    }
    return {};
  }

  template <typename Step>
  void prefetch(std::span<const StoredOutput> outputs, Step step) const {
    for (const StoredOutput& output : outputs) {
      const auto known = mapped_.find(output.segment);
      if (known != mapped_.end() && covers(known->second, output) &&
          !output.segment->health().is_hung()) {
        next_step_waits_on(&output.segment->health());
        step(output, known->second->bytes(), selection_.partitions.begin);
      }
    }
  }

  Status gather_output(const StoredOutput& output) {
    if (output.segment == nullptr) return fail(Code::kNotFound, "it was never committed there");
    const std::uint32_t end = selection_.partitions.end;
    if (end > output.record.partition_count) {
      return fail(Code::kOutOfRange, "partition {} is out of range: the output has {} partitions",
                  end - 1, output.record.partition_count);
    }
    DirectoryHealth& health = output.segment->health();
    if (health.is_hung()) {
      Failure failure = fail(Code::kUnavailable, "data directory {} is set aside: {}",
                             output.segment->directory->path.string(), health.problem());
      failure.error().scope = Scope::kOutput;
      return failure;
    }
    next_step_waits_on(&health);
    std::shared_ptr<const Mapping>& mapping = mapped_[output.segment];
    if (!covers(mapping, output)) SHUFFLED_TRY(map(output, mapping));

    const std::uint32_t tag = static_cast<std::uint32_t>(output.record.unix_nanoseconds) | 1U;
    if (next_.output_tag != 0 && next_.output_tag != tag) {
      return fail(Code::kNotFound, "it was published anew while it was being read");
    }
    OutputReader reader(output, mapping->bytes());
    if (!reader.seek(next_.partition, next_.offset)) return reader.failure();
    const format::IndexEntry& piece = reader.piece();
    if (next_.offset > 0 &&
        (piece.partition != next_.partition || piece.block_offset != next_.offset)) {
      return fail(Code::kInvalidArgument, "no piece of partition {} starts at offset {}",
                  next_.partition, next_.offset);
    }
    // If the output fails midway, its pieces are taken back: the cursor cannot say whether a block
    // has ended without the index entry that follows it.
    const std::size_t size_before = size_;
    const std::size_t rows_before = rows_.size();
    while (piece.partition < end && has_room_for(piece)) {
      rows_.push_back({next_.map_index, piece.partition, piece.length, piece.data_checksum});
      next_step_waits_on(&health);
      std::byte* to = &into_[size_];
      size_ += piece.length;
      if (!reader.copy_piece(to) || !reader.advance()) {
        size_ = size_before;
        rows_.resize(rows_before);
        return reader.failure();
      }
    }
    full_ = piece.partition < end;
    if (full_) next_ = {next_.map_index, piece.partition, piece.block_offset, tag};
    return {};
  }

  static bool covers(const std::shared_ptr<const Mapping>& mapping, const StoredOutput& output) {
    return mapping && mapping->bytes().size() >= format::end_of(output.record);
  }

  Status map(const StoredOutput& output, std::shared_ptr<const Mapping>& mapping) {
    auto made = mappings_.get(*output.segment, format::end_of(output.record));
    if (made) {
      mapping = std::move(*made);
      return {};
    }
    if (shuffle_.is_removed()) return fail(Code::kNotFound, "the shuffle was removed");
    if (made.error().code != Code::kResourceExhausted) made.error().code = Code::kDataLoss;
    return Failure(made.error());
  }

  bool has_room_for(const format::IndexEntry& piece) const {
    const std::size_t rows = rows_.size() + 1;
    return rows <= max_pieces_in(into_.size()) &&
           size_ + piece.length + rows * sizeof(PieceRow) <= into_.size();
  }

  Failure blame_output(Error error) const {
    const std::uint64_t map_id = selection_.map_ids[next_.map_index - selection_.from.map_index];
    error.map_id = MapId{map_id};
    if (error.code == Code::kNotFound || error.code == Code::kDataLoss) {
      error.scope = Scope::kOutput;
    }
    return fail_in(std::format("map {} of shuffle {}", map_id, selection_.shuffle.value()),
                   std::move(error));
  }

  const Shuffle& shuffle_;
  MappingCache& mappings_;
  const Selection& selection_;
  MutableBytes into_;
  Cursor next_;
  std::size_t size_ = 0;
  bool full_ = false;
  std::vector<PieceRow> rows_;
  boost::unordered_flat_map<const Segment*, std::shared_ptr<const Mapping>> mapped_;
};

}  // namespace

Result<BatchLayout> gather(const Shuffle& shuffle, MappingCache& mappings,
                           const Selection& selection, MutableBytes into) {
  SHUFFLED_CHECK(into.size() >= kMinBatchBytes && into.size() <= kMaxBatchBytes);
  return Gatherer(shuffle, mappings, selection, into).run();
}

}  // namespace shuffled
