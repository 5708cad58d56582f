// Keeps a rail open on each RDMA port that can have one, as ports come and go.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "common/threads.h"
#include "daemon/transport/network.h"
#include "daemon/transport/rail.h"

namespace shuffled {

// One for each port that is active and has what it needs. `chosen` holds the operator's settings.
// An interface with the listen address comes before others on the same port.
std::vector<RailPlan> plan_rails(const Machine& machine, const std::string& listen_ip,
                                 const UcxSettings& chosen);

// Safe to use from any thread. It has no rail until it is started, and must outlive all that it
// had.
class Rails {
 public:
  using Survey = std::function<std::vector<RailPlan>()>;

  static Survey of_this_machine(std::string listen_ip, UcxSettings chosen);

  Rails() = default;
  Rails(const Rails&) = delete;
  Rails& operator=(const Rails&) = delete;
  ~Rails() { stop(); }

  // Blocks for the first survey.
  void start(Survey survey, RailOptions options);
  // Blocks until every transfer has let go of its buffer.
  void stop();

  std::vector<std::shared_ptr<Rail>> open() const;
  // The one that best faces a peer's, whose place in that peer's open() is `rank`. May be null.
  std::shared_ptr<Rail> facing(const std::string& network, std::size_t rank) const;
  // Why each port that was planned is not open, or an empty string if it is.
  std::map<std::string, std::string> problems() const;

 private:
  struct Slot {
    RailPlan plan;
    std::shared_ptr<Rail> rail;
    std::string problem;
    Deadline next_attempt;
  };

  void follow(const std::vector<RailPlan>& plans, RailOptions options);

  Counter unfinished_ = 0;
  // By port. Only the surveying thread changes these two.
  std::map<std::string, Loop> loops_;
  mutable Mutex mutex_;
  std::map<std::string, Slot> slots_ SHUFFLED_GUARDED_BY(mutex_);
  std::optional<Repeater> surveyor_;
};

}  // namespace shuffled
