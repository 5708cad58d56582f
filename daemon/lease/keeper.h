// Owns the lease table and its file, makes callers wait, and frees what dead holders leave.
#pragma once

#include <filesystem>
#include <map>
#include <memory>

#include "daemon/lease/journal.h"
#include "daemon/lease/table.h"
#include "daemon/loop/cancellation.h"
#include "daemon/loop/loop.h"

namespace shuffled::lease {

// All but open(), set_devices(), mend() and the destructor belong to its loop.
class Keeper {
 public:
  static Result<std::unique_ptr<Keeper>> open(const std::filesystem::path& file,
                                              std::string boot_id, std::vector<Device> devices);
  Keeper(const std::filesystem::path& file, std::string boot_id);
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  // No call may be waiting.
  ~Keeper();

  Loop& loop() { return loop_; }
  void set_devices(std::vector<Device> devices);
  // Writes the file again if it was deleted, or could not be written. It blocks.
  Status mend();

  // With no deadline, it fails instead of waiting.
  Task<Result<Lease>> acquire(Lease request, std::optional<Deadline> deadline,
                              Cancellation& cancellation);
  // False if it had ended already.
  Result<bool> release(const std::string& id, uid_t caller, bool is_administrator);
  bool release_by_token(const std::string& token, uid_t caller);
  Status renew(const std::string& id, uid_t caller, bool is_administrator);

  const Table& table() const { return table_; }
  // Frees the leases whose holders are gone.
  void reap();

 private:
  // A call that waits for one request. A retry can overlap the call that it repeats.
  struct Call {
    Signal changed;
    std::optional<Error> failure;
  };

  Result<std::string> admit(Lease request);
  const Lease* find_by_token(const std::string& token, uid_t owner) const;
  Failure why_not_granted(const std::string& id, Code code) const;
  void grant_waiters();
  void end(const std::string& id, std::string_view reason);
  void wake(const std::string& id, const std::optional<Error>& failure);
  Task<> watch_holders();

  Table table_;
  Journal journal_;
  std::multimap<std::string, Call*> calls_;
  Clock::time_point last_reaped_;
  bool is_watching_ = false;
  Loop loop_{"leases"};
  Signal pause_{loop_};
  bool is_stopping_ = false;
};

}  // namespace shuffled::lease
