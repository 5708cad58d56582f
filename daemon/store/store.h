// The node's map outputs: the registry in memory, over segment files in the data directories.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "daemon/base/splices.h"
#include "daemon/store/batch.h"
#include "daemon/store/data_directories.h"
#include "daemon/store/mapping_cache.h"
#include "daemon/store/output_writer.h"
#include "daemon/store/registry.h"

namespace shuffled {

struct StoreOptions {
  std::vector<std::filesystem::path> directories;
  IdleTimeouts idle_timeouts;
  std::size_t max_mappings = 4096;
  Quotas quotas;
  std::uint32_t most_partitions = std::numeric_limits<std::uint32_t>::max();
  std::string boot_id = current_boot_id();
};

// Safe to use from any thread.
class Store {
 public:
  // Recovers every committed output, and discards what a crash left unfinished.
  static Result<std::unique_ptr<Store>> open(const StoreOptions& options, Budget& budget);
  Store(DataDirectories directories, const StoreOptions& options, Budget& budget);

  const DataDirectories& directories() const { return directories_; }
  Accounts& accounts() { return accounts_; }
  Registry& registry() { return registry_; }

  // Does not touch the disk yet.
  Result<std::unique_ptr<OutputWriter>> begin_output(const AppKey& app, Uid caller,
                                                     const OutputName& name);

  // These may block on the disk.
  Result<BatchLayout> gather(const Selection& selection, MutableBytes into,
                             Splices* splices = nullptr);
  Result<Usage> remove(const AppKey& app, std::optional<ShuffleId> shuffle);
  // Checks the directories, removes expired apps, and drops idle mappings.
  void sweep(Registry::Time now);

 private:
  Status recover();
  void restore(RecoveredSegment& found);
  Result<Usage> remove_files(const Registry::Shuffles& shuffles);

  DataDirectories directories_;
  const std::uint32_t most_partitions_;
  const std::size_t read_ahead_bytes_;
  Accounts accounts_;
  MappingCache mappings_;
  Leftovers leftovers_;
  Registry registry_;
  // Set by recovery.
  std::size_t damaged_records_ = 0;
  std::atomic<std::size_t> next_directory_ = 0;
  // A second removal must not report success while the first is still unlinking.
  KeyedLock<AppKey> removing_;
};

}  // namespace shuffled
