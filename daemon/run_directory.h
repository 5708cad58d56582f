// The directory that the socket is in, and the lock that makes the socket's path this daemon's.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "common/posix.h"
#include "daemon/store/directory_health.h"

namespace shuffled {

// For one thread at a time, but for its health.
class RunDirectory {
 public:
  explicit RunDirectory(std::filesystem::path socket) : socket_(std::move(socket)) {}

  // Creates the directory, and takes the lock. It fails if that hangs for `patience`.
  Status claim(std::chrono::milliseconds patience);

  // Of the daemon that had the socket before, or empty.
  const std::string& last_node_id() const { return last_node_id_; }
  void set_node_id(std::string node_id);

  // Takes the lock again if it was deleted, and then calls `mend_files`. The health shows what
  // fails.
  void mend(const std::function<Status()>& mend_files);

  std::filesystem::path file(const char* suffix) const { return socket_.string() + suffix; }
  const std::shared_ptr<DirectoryHealth>& health() const { return health_; }

 private:
  Status relock();

  const std::filesystem::path socket_;
  const std::shared_ptr<DirectoryHealth> health_ = std::make_shared<DirectoryHealth>();
  Descriptor lock_;
  std::string last_node_id_;
  std::string node_id_;
};

}  // namespace shuffled
