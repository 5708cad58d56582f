#include "daemon/store/shuffle.h"

#include <algorithm>

namespace shuffled {

void Shuffle::find(std::span<const std::uint64_t> map_ids, std::span<StoredOutput> found) const {
  const ReadLock lock(mutex_);
  for (std::size_t i = 0; i < map_ids.size(); ++i) {
    const auto place = places_.find(map_ids[i]);
    found[i] = place == places_.end() ? StoredOutput() : outputs_[place->second];
  }
}

StoredOutput Shuffle::find(MapId map) const {
  const std::uint64_t map_id = map.value();
  StoredOutput found;
  find({&map_id, 1}, {&found, 1});
  return found;
}

bool Shuffle::add_segment(std::shared_ptr<Segment> segment, Charge charge) {
  const WriteLock lock(mutex_);
  if (removed_) return false;
  const std::filesystem::path& path = segment->path;
  segments_.try_emplace(path, std::move(segment), std::move(charge));
  return true;
}

void Shuffle::drop_segment(const Segment& segment) {
  const WriteLock lock(mutex_);
  segments_.erase(segment.path);
}

std::shared_ptr<Segment> Shuffle::take_idle_segment(const DataDirectory& directory) {
  const WriteLock lock(mutex_);
  const auto found = std::ranges::find(idle_segments_, &directory, &Segment::directory);
  if (found == idle_segments_.end()) return nullptr;
  std::shared_ptr<Segment> segment = std::move(*found);
  idle_segments_.erase(found);
  return segment;
}

void Shuffle::put_idle_segment(std::shared_ptr<Segment> segment) {
  const WriteLock lock(mutex_);
  if (segment->has_room()) idle_segments_.push_back(std::move(segment));
}

Result<StoredOutput> Shuffle::commit(Segment& segment, const Descriptor& file,
                                     format::CommitRecord record, const StoredOutput& replaced,
                                     Charge charge) {
  const auto held = committing_.hold(record.map_id);
  if (!held) {
    return fail(Code::kUnavailable, "an earlier commit of map {} hangs on its disk", record.map_id);
  }
  if (removed_) return shuffle_removed();
  const StoredOutput winner = find(MapId{record.map_id});
  if (winner.record.unix_nanoseconds != replaced.record.unix_nanoseconds) return winner;
  // Later even if the clock was set back.
  record.unix_nanoseconds = std::max(record.unix_nanoseconds, replaced.record.unix_nanoseconds + 1);
  const Status written = write_commit(segment, file, record);
  if (!written) return fail_in(segment.path.string(), written.error());
  if (!register_output(segment, record, std::move(charge))) return shuffle_removed();
  return StoredOutput{&segment, record};
}

bool Shuffle::register_output(const Segment& segment, const format::CommitRecord& record,
                              Charge charge) {
  const WriteLock lock(mutex_);
  if (removed_) return false;
  const auto [place, is_new] = places_.try_emplace(record.map_id, outputs_.size());
  StoredOutput& output = is_new ? outputs_.emplace_back() : outputs_[place->second];
  // A replaced output's bytes stay in their segment.
  charge_.disk.absorb(std::move(charge.disk));
  if (is_new) {
    charge_.absorb(std::move(charge));
  } else if (output.record.unix_nanoseconds < record.unix_nanoseconds) {
    bytes_[output.segment->directory] -= output.record.size;
  } else {
    return true;
  }
  output = {&segment, record};
  bytes_[segment.directory] += record.size;
  return true;
}

void Shuffle::mark_removed() {
  const WriteLock lock(mutex_);
  removed_ = true;
}

std::vector<std::shared_ptr<Segment>> Shuffle::segments() const {
  const ReadLock lock(mutex_);
  std::vector<std::shared_ptr<Segment>> segments;
  segments.reserve(segments_.size());
  for (const auto& [key, owned] : segments_) segments.push_back(owned.segment);
  return segments;
}

Usage Shuffle::usage() const {
  const ReadLock lock(mutex_);
  Usage usage{.outputs = outputs_.size()};
  for (const auto& [directory, bytes] : bytes_) usage.bytes += bytes;
  return usage;
}

std::uint64_t Shuffle::bytes_in(const DataDirectory& directory) const {
  const ReadLock lock(mutex_);
  const auto found = bytes_.find(&directory);
  return found == bytes_.end() ? 0 : found->second;
}

Failure shuffle_removed() {
  return fail(Code::kAborted, "the shuffle was removed while this output was being published");
}

}  // namespace shuffled
