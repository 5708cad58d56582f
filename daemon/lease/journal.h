// The lease table's file. docs/leases.md has its format.
#pragma once

#include <filesystem>
#include <list>
#include <string>
#include <vector>

#include "common/posix.h"
#include "daemon/lease/lease.h"

namespace shuffled::lease {

// Nothing is synced: the page cache outlives the daemon, and no lease outlives the machine.
class Journal {
 public:
  Journal(std::filesystem::path path, std::string boot_id)
      : path_(std::move(path)), boot_id_(std::move(boot_id)) {}

  // The leases of this boot.
  Result<std::vector<Lease>> load() const;

  // Replaces the file.
  Status rewrite(const std::list<Lease>& held);
  // False if the file is behind the table, or was deleted.
  bool is_current() const { return is_still_at(file_, path_); }
  // `held` is the table without this lease, in case that the file must be rewritten first.
  Status record_grant(const Lease& lease, const std::list<Lease>& held);
  Status record_release(const std::string& id, const std::list<Lease>& held);

 private:
  Status append(const std::string& line, const std::list<Lease>& held);

  std::filesystem::path path_;
  std::string boot_id_;
  // Closed when the file may be behind the table.
  Descriptor file_;
  std::size_t records_ = 0;
};

}  // namespace shuffled::lease
