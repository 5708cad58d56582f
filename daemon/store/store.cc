#include "daemon/store/store.h"

#include "daemon/base/log.h"
#include "daemon/store/gather.h"
#include "daemon/store/guarded_copy.h"

namespace shuffled {

namespace fs = std::filesystem;

Result<std::unique_ptr<Store>> Store::open(const StoreOptions& options, Budget& budget) {
  SHUFFLED_CHECK(!options.directories.empty());
  install_copy_guard();
  auto directories = DataDirectories::open(options.directories, options.boot_id);
  SHUFFLED_TRY(directories);
  auto store = std::make_unique<Store>(std::move(*directories), options, budget);
  SHUFFLED_TRY(store->recover());
  SHUFFLED_TRY(store->directories_.mark_running());
  return store;
}

Store::Store(DataDirectories directories, const StoreOptions& options, Budget& budget)
    : directories_(std::move(directories)),
      most_partitions_(options.most_partitions),
      read_ahead_bytes_(budget.limit() / 8),
      accounts_(budget, options.quotas),
      mappings_(options.max_mappings),
      registry_(options.idle_timeouts, accounts_) {}

Result<std::unique_ptr<OutputWriter>> Store::begin_output(const AppKey& app, Uid caller,
                                                          const OutputName& name) {
  if (name.partition_count == 0) {
    return fail(Code::kInvalidArgument, "an output needs a partition count of at least 1");
  }
  if (name.partition_count > most_partitions_) {
    return fail(Code::kInvalidArgument,
                "an output may have {} partitions (the 'limits.partitions' setting), not {}",
                most_partitions_, name.partition_count);
  }
  auto pin = registry_.pin(app, caller);
  SHUFFLED_TRY(pin);
  auto shuffle = pin->open_shuffle(name.shuffle);
  SHUFFLED_TRY(shuffle);
  const std::vector<DataDirectory>& all = directories_.all();
  const std::size_t first = next_directory_++;
  std::vector<const DataDirectory*> in_turn(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) in_turn[i] = &all[(first + i) % all.size()];
  return std::make_unique<OutputWriter>(name, std::move(*pin), std::move(*shuffle),
                                        std::move(in_turn), mappings_, leftovers_);
}

Result<BatchLayout> Store::gather(const Selection& selection, MutableBytes into, Splices* splices) {
  SHUFFLED_CHECK(!selection.map_ids.empty());
  Result<BatchLayout> batch;
  if (const auto shuffle = registry_.find(selection.app, selection.shuffle)) {
    batch = shuffled::gather(*shuffle, {mappings_, read_ahead_bytes_, splices}, selection, into);
  } else {
    batch = fail(Code::kNotFound,
                 "map {} of shuffle {}: app '{}' has no such shuffle there; it was never "
                 "published, was removed or expired, or has another owner or secret",
                 selection.map_ids.front(), selection.shuffle.value(), selection.app.name);
    batch.error().scope = Scope::kLocation;
    batch.error().map_id = MapId{selection.map_ids.front()};
  }
  const bool lost_since =
      selection.generation != 0 && selection.generation != directories_.generation();
  if (!batch && batch.error().code == Code::kNotFound && lost_since) {
    Error& error = batch.error();
    error.code = Code::kDataLoss;
    error.scope = Scope::kLocation;
    error.message =
        std::format("map {} of shuffle {} was lost: the daemon went from generation {} to {}",
                    error.map_id.value_or(MapId()).value(), selection.shuffle.value(),
                    selection.generation, directories_.generation());
  }
  if (!batch && batch.error().code == Code::kNotFound && damaged_records_ > 0) {
    batch.error().message += std::format(
        "; or it was under one of the {} damaged records found at start", damaged_records_);
  }
  return batch;
}

Result<Usage> Store::remove(const AppKey& app, std::optional<ShuffleId> shuffle) {
  const auto held = removing_.hold(app);
  auto removed = remove_files(registry_.take(app, shuffle));
  if (held) return removed;
  return fail(Code::kInternal, "an earlier removal from app '{}' still hangs on a disk", app.name);
}

void Store::sweep(Registry::Time now) {
  directories_.check();
  next_step_waits_on(nullptr);
  mappings_.drop_unused_since(now - std::chrono::minutes(1));
  leftovers_.retry();
  const auto removed = remove_files(registry_.take_expired(now));
  if (!removed) log::warning("{}", removed.error().message);
}

Result<Usage> Store::remove_files(const Registry::Shuffles& shuffles) {
  Usage total;
  Status outcome;
  for (const auto& shuffle : shuffles) {
    if (Status removed = shuffle->unlink_segments(mappings_, leftovers_); !removed)
      outcome = std::move(removed);
    total += shuffle->usage();
  }
  SHUFFLED_TRY(outcome);
  return total;
}

// Everything is read before anything is changed, so that data from a later release stays whole.
Status Store::recover() {
  std::vector<RecoveredSegment> recovered;
  std::vector<fs::path> headless;
  for (const DataDirectory& directory : directories_.all()) {
    if (!directory.is_open) continue;
    std::error_code error;
    for (fs::directory_iterator entry(directory.segments(), error); entry != end(entry);
         entry.increment(error)) {
      if (entry->path().extension() != ".seg") continue;
      auto read = read_segment(directory, entry->path());
      if (!read && read.error().code != Code::kInternal) return Failure(read.error());
      if (!read) {
        log::warning("{}; its outputs are not served", read.error().message);
      } else if (std::optional<RecoveredSegment>& found = *read) {
        recovered.push_back(std::move(*found));
      } else {
        headless.push_back(entry->path());
      }
    }
    if (!error) continue;
    const Failure failure =
        fail_errno(error.value(), std::format("cannot list {}", directory.segments().string()));
    if (failure.error().code != Code::kInternal) return failure;
    directory.health->set_failure(failure.error().message);
  }
  for (RecoveredSegment& found : recovered) restore(found);
  damaged_records_ += headless.size();
  for (const fs::path& path : headless) {
    log::warning("removing {}, whose header is missing or damaged", path.string());
    std::error_code ignored;
    fs::remove(path, ignored);
  }
  return {};
}

// A recovered segment is never appended to again.
void Store::restore(RecoveredSegment& found) {
  Segment& segment = *found.segment;
  damaged_records_ += found.damaged_commits;
  if (found.damaged_commits > 0) {
    log::warning("{} has {} damaged commit records; their outputs are lost", segment.path.string(),
                 found.damaged_commits);
  }
  std::error_code ignored;
  if (found.commits.empty()) {
    fs::remove(segment.path, ignored);
    return;
  }
  if (fs::file_size(segment.path, ignored) > segment.committed_end) {
    fs::resize_file(segment.path, segment.committed_end, ignored);
  }
  const std::shared_ptr<Shuffle> shuffle = registry_.restore(found.label);
  const auto account = accounts_.of_app(found.label.app, found.label.user);
  const std::uint64_t size = kSegmentDiskCost + segment.committed_end - format::kDataStart;
  SHUFFLED_CHECK(shuffle->add_segment(
      found.segment, {account->memory->charge(kEntryCost), account->disk->charge(size)}));
  for (const format::CommitRecord& record : std::exchange(found.commits, {})) {
    SHUFFLED_CHECK(shuffle->register_output(
        segment, record,
        {.memory = account->memory->charge(kOutputCost), .outputs = account->outputs->charge(1)}));
  }
}

}  // namespace shuffled
