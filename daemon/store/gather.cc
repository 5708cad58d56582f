#include "daemon/store/gather.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstring>

#include "daemon/store/output_reader.h"
#include "daemon/store/read_ahead.h"

namespace shuffled {
namespace {

using Clock = std::chrono::steady_clock;

// Outputs are looked up a group at a time: one lock, and their cache misses overlap.
constexpr std::size_t kGroupSize = 32;
// Cold blocks cost a seek each, and other apps are waiting for the thread.
constexpr std::chrono::milliseconds kLongestTurn{500};
// A group that is quicker than this has not waited for a disk.
constexpr std::chrono::microseconds kSlowGroup{100};
// Enough reads at once to keep any disk busy.
constexpr std::size_t kOutputsReadAhead = 8 * kGroupSize;
// Below this, copying a piece is cheaper than the two system calls that splice it.
constexpr std::size_t kSmallestSplice = 32 * kKiB;
constexpr std::size_t kMostOpenFiles = 16;

// Beyond its first pages, the processor's own prefetcher has caught up.
void prefetch(Bytes bytes) {
  constexpr std::size_t kCacheLine = 64;
  for (std::size_t at = 0; at < std::min(bytes.size(), 4 * kKiB); at += kCacheLine) {
    __builtin_prefetch(&bytes[at]);
  }
}

class Gatherer {
 public:
  Gatherer(const Shuffle& shuffle, const GatherParts& parts, const Selection& selection,
           MutableBytes into)
      : shuffle_(shuffle),
        parts_(parts),
        selection_(selection),
        into_(into),
        next_(selection.from) {
    rows_.reserve(std::min(max_pieces_in(into.size()), selection.map_ids.size()));
  }

  Result<BatchLayout> run() {
    Status outcome;
    const Clock::time_point started = Clock::now();
    Clock::time_point last = started;
    std::size_t asked_for = 0;
    for (std::span rest(selection_.map_ids); !rest.empty();) {
      const std::size_t count = std::min(kGroupSize, rest.size());
      outcome = gather_group(rest.first(count));
      rest = rest.subspan(count);
      const Clock::time_point now = Clock::now();
      if (!outcome || full_ || now - started > kLongestTurn) break;
      const bool may_be_cold = now - std::exchange(last, now) > kSlowGroup || asked_for > 0;
      asked_for -= std::min(asked_for, count);
      if (may_be_cold && asked_for == 0 && !rest.empty() && has_read_from_disk()) {
        asked_for = std::min(kOutputsReadAhead, rest.size());
        ask_disk_for(rest.first(asked_for));
      }
    }
    if (!outcome && rows_.empty()) return blame_output(outcome.error());
    const Bytes table = std::as_bytes(std::span(rows_));
    if (!table.empty()) std::memcpy(&into_[size_], table.data(), table.size());
    return BatchLayout{static_cast<std::uint32_t>(size_), static_cast<std::uint32_t>(rows_.size()),
                       next_, checksum_of(table)};
  }

 private:
  // Pieces that lie back to back in their file, and have their place in the batch.
  struct Run {
    std::uint64_t file_offset = 0;
    std::size_t size = 0;
  };

  // Each step starts the loads that the next one needs: index entries, then the pieces' page table
  // entries, and then whole pieces, a little ahead of the copy.
  Status gather_group(std::span<const std::uint64_t> map_ids) {
    constexpr std::size_t kPiecesAhead = 2;
    const std::uint32_t partition = selection_.partitions.begin;
    const std::span outputs = std::span(group_).first(map_ids.size());
    shuffle_.find(map_ids, outputs);
    std::array<Bytes, kGroupSize> mapped;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      mapped[i] = mapped_already(outputs[i]);
      if (mapped[i].empty()) continue;
      prefetch(
          OutputReader::likely_entries(outputs[i], mapped[i], PartitionRange::only(partition)));
    }
    std::array<Bytes, kGroupSize + kPiecesAhead> pieces;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (mapped[i].empty()) continue;
      next_step_waits_on(&outputs[i].segment->health());
      pieces[i] = OutputReader::likely_piece(outputs[i], mapped[i], partition);
      if (is_spliced(pieces[i].size())) pieces[i] = {};
      if (pieces[i].empty()) continue;
      __builtin_prefetch(&pieces[i].front());
      __builtin_prefetch(&pieces[i].back());
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      prefetch(pieces[i + kPiecesAhead]);
      SHUFFLED_TRY(gather_output(outputs[i], mapped[i]));
      if (full_) break;
      next_ = {next_.map_index + 1, partition, 0};
    }
    return {};
  }

  void ask_disk_for(std::span<const std::uint64_t> map_ids) {
    std::vector<StoredOutput> found(map_ids.size());
    shuffle_.find(map_ids, found);
    std::vector<MappedOutput> outputs;
    for (const StoredOutput& output : found) {
      if (output.segment == nullptr || output.segment->health().is_hung() ||
          output.record.partition_count < selection_.partitions.end) {
        break;
      }
      next_step_waits_on(&output.segment->health());
      if (const auto mapped = map(output)) outputs.emplace_back(output, *mapped);
    }
    const std::size_t share = parts_.read_ahead_bytes / (shuffle_.usage().outputs + 1);
    read_ahead(outputs, selection_.partitions, std::clamp(share, 16 * kKiB, 512 * kKiB));
  }

  Status gather_output(const StoredOutput& output, Bytes mapped) {
    if (output.segment == nullptr) return fail(Code::kNotFound, "it was never committed there");
    if (selection_.partitions.end > output.record.partition_count) {
      return fail(Code::kOutOfRange, "partition {} is out of range: the output has {} partitions",
                  selection_.partitions.end - 1, output.record.partition_count);
    }
    DirectoryHealth& health = output.segment->health();
    if (health.is_hung()) {
      Failure failure = fail(Code::kUnavailable, "data directory {} is set aside: {}",
                             output.segment->directory->path.string(), health.problem());
      failure.error().scope = Scope::kOutput;
      return failure;
    }
    next_step_waits_on(&health);
    if (mapped.empty()) SHUFFLED_TRY(map(output).transform([&](Bytes made) { mapped = made; }));

    const std::uint32_t tag = static_cast<std::uint32_t>(output.record.unix_nanoseconds) | 1U;
    if (next_.output_tag != 0 && next_.output_tag != tag) {
      return fail(Code::kNotFound, "it was published anew while it was being read");
    }
    OutputReader reader(output, mapped);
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
    if (!take_pieces(*output.segment, reader)) {
      size_ = size_before;
      rows_.resize(rows_before);
      if (parts_.splices != nullptr) parts_.splices->cut_at(size_);
      return reader.failure();
    }
    full_ = piece.partition < selection_.partitions.end;
    if (full_) next_ = {next_.map_index, piece.partition, piece.block_offset, tag};
    return {};
  }

  bool take_pieces(const Segment& segment, OutputReader& reader) {
    // A step must stay short, or a slow disk would be taken for a hung one.
    const std::size_t longest_run = parts_.splices != nullptr ? kMiB : kMaxPieceBytes;
    Run run;
    for (const format::IndexEntry& piece = reader.piece();
         piece.partition < selection_.partitions.end && has_room_for(piece);) {
      if (run.file_offset + run.size != piece.file_offset || run.size >= longest_run) {
        if (!move(segment, reader, std::exchange(run, {piece.file_offset}))) return false;
      }
      rows_.push_back({next_.map_index, piece.partition, piece.length, piece.data_checksum});
      run.size += piece.length;
      size_ += piece.length;
      if (!reader.advance()) return false;
    }
    return move(segment, reader, run);
  }

  // The run ends where the batch so far does.
  bool move(const Segment& segment, OutputReader& reader, Run run) {
    if (run.size == 0) return true;
    next_step_waits_on(&segment.health());
    if (is_spliced(run.size)) {
      const std::size_t taken =
          parts_.splices->add(size_ - run.size, file_of(segment), run.file_offset, run.size);
      run = {run.file_offset + taken, run.size - taken};
    }
    return run.size == 0 || reader.copy(run.file_offset, into_.first(size_).last(run.size));
  }

  bool is_spliced(std::size_t size) const {
    return parts_.splices != nullptr && size >= kSmallestSplice;
  }

  // If it cannot be opened, splicing fails, and the copy finds out why.
  const Descriptor& file_of(const Segment& segment) {
    if (const auto found = files_.find(&segment); found != files_.end()) return found->second;
    if (files_.size() == kMostOpenFiles) files_.clear();
    return files_[&segment] = open_file(segment.path, O_RDONLY).value_or(Descriptor());
  }

  // Empty unless it can be read with no system call.
  Bytes mapped_already(const StoredOutput& output) const {
    const auto known = mapped_.find(output.segment);
    const bool is_usable = known != mapped_.end() &&
                           known->second.size() >= format::end_of(output.record) &&
                           !output.segment->health().is_hung();
    return is_usable ? known->second : Bytes();
  }

  Result<Bytes> map(const StoredOutput& output) {
    if (const Bytes known = mapped_already(output); !known.empty()) return known;
    auto made = parts_.mappings.get(*output.segment, format::end_of(output.record));
    if (made) return mapped_[output.segment] = held_.emplace_back(std::move(*made))->bytes();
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
  const GatherParts& parts_;
  const Selection& selection_;
  MutableBytes into_;
  Cursor next_;
  std::size_t size_ = 0;
  bool full_ = false;
  std::vector<PieceRow> rows_;
  std::array<StoredOutput, kGroupSize> group_;
  std::vector<std::shared_ptr<const Mapping>> held_;
  boost::unordered_flat_map<const Segment*, Bytes> mapped_;
  boost::unordered_flat_map<const Segment*, Descriptor> files_;
};

}  // namespace

Result<BatchLayout> gather(const Shuffle& shuffle, const GatherParts& parts,
                           const Selection& selection, MutableBytes into) {
  SHUFFLED_CHECK(into.size() >= kMinBatchBytes && into.size() <= kMaxBatchBytes);
  return Gatherer(shuffle, parts, selection, into).run();
}

}  // namespace shuffled
