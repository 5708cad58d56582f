#include "daemon/store/read_ahead.h"

#include <sys/resource.h>

#include <algorithm>
#include <bit>

#include "daemon/store/output_reader.h"
#include "daemon/store/prefetch.h"

namespace shuffled {
namespace {

void start_reading(const MappedOutput& from, Bytes bytes) {
  if (bytes.empty()) return;
  const std::uint64_t begin = bytes.data() - from.mapped.data();
  start_reading(*from.output.segment, from.mapped, begin, begin + bytes.size());
}

// It ends at the same partition in outputs of like size, so that one reducer finds them all cold.
PartitionRange with_neighbours(const format::CommitRecord& record, PartitionRange wanted,
                               std::size_t bytes) {
  const std::uint64_t block = record.size / record.partition_count + sizeof(format::IndexEntry);
  const std::uint64_t step = std::bit_floor(std::max<std::uint64_t>(1, bytes / block * 5 / 4));
  const std::uint64_t end = std::min<std::uint64_t>(wanted.end, wanted.begin + step);
  return {wanted.begin, static_cast<std::uint32_t>(std::min<std::uint64_t>(
                            (end + step - 1) / step * step, record.partition_count))};
}

}  // namespace

bool has_read_from_disk() {
  thread_local long blocks = 0;
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return std::exchange(blocks, usage.ru_inblock) != usage.ru_inblock;
}

void read_ahead(std::span<const MappedOutput> outputs, PartitionRange wanted,
                std::size_t bytes_each) {
  for (const MappedOutput& each : outputs) {
    const PartitionRange range = with_neighbours(each.output.record, wanted, bytes_each);
    const Bytes entries = OutputReader::likely_entries(each.output, each.mapped, range);
    start_reading(each, entries.first(std::min(entries.size(), bytes_each)));
  }
  for (const MappedOutput& each : outputs) {
    if (each.output.segment->health().is_hung()) continue;
    next_step_waits_on(&each.output.segment->health());
    const PartitionRange range = with_neighbours(each.output.record, wanted, bytes_each);
    const Bytes first = OutputReader::likely_piece(each.output, each.mapped, range.begin);
    const Bytes last = OutputReader::likely_piece(each.output, each.mapped, range.end - 1);
    // A writer that spilled has its partitions far apart.
    const bool are_together = !first.empty() && last.data() >= first.data() &&
                              std::cmp_less(last.data() - first.data(), 4 * bytes_each);
    start_reading(each, are_together ? Bytes(first.data(), last.data() + last.size()) : first);
  }
}

}  // namespace shuffled
