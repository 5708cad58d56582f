#include "daemon/peer/rdma_reader.h"

#include <algorithm>
#include <ranges>

#include "common/checksum.h"
#include "common/posix.h"
#include "common/random.h"
#include "common/text.h"

namespace shuffled {
namespace {

using namespace std::chrono_literals;

// Several packets of the largest size.
constexpr std::size_t kTestBytes = 16 * kKiB;
constexpr Clock::duration kShortestPause = 5s;
constexpr Clock::duration kLongestPause = 2min;
constexpr std::size_t kMostPaths = 1 << 17;

}  // namespace

// It exists before the request is sent, since the source's offer may overtake its reply.
class RdmaReader::RailBulk : public Bulk {
 public:
  RailBulk(std::shared_ptr<RdmaReader> reader, std::shared_ptr<Connection> connection,
           std::shared_ptr<Rail> rail)
      : reader_(std::move(reader)), connection_(std::move(connection)), rail_(std::move(rail)) {
    rail_->expect(ticket);
  }
  RailBulk(const RailBulk&) = delete;
  RailBulk& operator=(const RailBulk&) = delete;
  ~RailBulk() override { rail_->withdraw(ticket); }

  std::size_t size() const override { return announced.size(); }
  Route route() const override { return {announced.transport(), rail_->plan().port, true}; }

  Task<Status> receive(Buffer into) override {
    struct Transfer {
      Signal ended;
      std::optional<Status> outcome;
    };
    Loop& loop = connection_->loop();
    auto transfer = std::make_shared<Transfer>(Signal(loop));
    rail_->receive(ticket, std::move(into),
                   [&loop, hold = loop.hold(), transfer](Status outcome) mutable {
                     loop.post([transfer = std::move(transfer), outcome = std::move(outcome)] {
                       transfer->outcome = outcome;
                       transfer->ended.notify_all();
                     });
                   });
    // Only the time in which the peer answers by TCP counts against the rail.
    for (std::chrono::milliseconds waited{}; !transfer->outcome;) {
      const bool was_woken = co_await transfer->ended.wait_until(Clock::now() + kBeat);
      if (connection_->is_closed()) co_return fail(Code::kUnavailable, "the connection was lost");
      if (!was_woken && connection_->is_heard()) waited += kBeat;
      if (waited > reader_->patience_ && !transfer->outcome) {
        co_return reader_->set_aside(
            *connection_, rail_, "it carried nothing for " + format_duration(reader_->patience_),
            /*has_stalled=*/true);
      }
    }
    if (*transfer->outcome) co_return Status();
    co_return reader_->set_aside(*connection_, rail_, transfer->outcome->error().message);
  }

  const Rail::Ticket ticket = random_value<Rail::Ticket>();
  wire::ByRdma announced;

 private:
  std::shared_ptr<RdmaReader> reader_;
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<Rail> rail_;
};

Task<Result<Reply>> RdmaReader::call(std::shared_ptr<Connection> connection, wire::Frame request,
                                     GoesOn goes_on) {
  // Whoever probes wants to know how things stand now.
  std::vector<Task<>> tests = due_tests(connection, /*hurries=*/request.has_probe());
  if (request.has_probe()) {
    co_await run_together(connection->loop(), std::move(tests));
  } else {
    for (Task<>& one : tests) connection->loop().spawn(std::move(one));
  }
  const Way way = choose(connection->address(), connection->needs_rdma());
  if (way.rail) co_return co_await call_by(way, connection, std::move(request), std::move(goes_on));
  co_return co_await connection->call(std::move(request), std::move(goes_on));
}

std::vector<Task<>> RdmaReader::due_tests(const std::shared_ptr<Connection>& connection,
                                          bool hurries) {
  std::vector<Task<>> tests;
  for (const auto [rank, rail] : std::views::enumerate(rails_.open())) {
    const Lock lock(mutex_);
    Path& path = path_of(connection->address(), rail);
    const bool is_due = path.state == Path::State::kInDoubt && Clock::now() >= path.next_test;
    if (!is_due && (!hurries || path.state == Path::State::kGood)) continue;
    path.state = Path::State::kBeingTested;
    tests.push_back(test(shared_from_this(), {rail, static_cast<std::size_t>(rank)}, connection));
  }
  return tests;
}

// Good rails take turns. With no other way, so do those that are in doubt.
RdmaReader::Way RdmaReader::choose(const std::string& address, bool needs_rdma) {
  const auto rails = rails_.open();
  const Lock lock(mutex_);
  const auto best =
      std::ranges::min_element(rails, {}, [&](const auto& rail) SHUFFLED_REQUIRES(mutex_) {
        const Path& path = path_of(address, rail);
        return std::pair(path.state != Path::State::kGood, path.last_turn);
      });
  if (best == rails.end()) return {};
  Path& path = path_of(address, *best);
  if (path.state != Path::State::kGood && !needs_rdma) return {};
  path.last_turn = ++turn_;
  return {*best, static_cast<std::size_t>(best - rails.begin())};
}

Task<Result<Reply>> RdmaReader::call_by(Way way, std::shared_ptr<Connection> connection,
                                        wire::Frame request, GoesOn goes_on) {
  auto bulk = std::make_unique<RailBulk>(shared_from_this(), connection, way.rail);
  wire::Landing& landing = *request.mutable_landing();
  landing.set_worker(way.rail->address());
  landing.mutable_ticket()->Assign(bulk->ticket.begin(), bulk->ticket.end());
  landing.set_network(way.rail->plan().network);
  landing.set_rank(way.rank);
  auto reply = co_await connection->call(std::move(request), std::move(goes_on));
  if (!reply || !reply->frame.has_by_rdma()) co_return reply;
  bulk->announced = reply->frame.by_rdma();
  if (bulk->announced.problem().empty()) {
    reply->bulk = std::move(bulk);
  } else if (auto failure = set_aside(*connection, way.rail, bulk->announced.problem());
             !reply->bulk) {
    co_return failure;
  }
  co_return reply;
}

Task<> RdmaReader::test(std::shared_ptr<RdmaReader> self, Way way,
                        std::shared_ptr<Connection> connection) {
  wire::Frame request;
  request.mutable_probe()->set_size(kTestBytes);
  const auto bytes = std::make_shared<std::vector<std::byte>>(kTestBytes);
  const auto reply = co_await self->call_by(way, connection, request, nullptr);
  bool is_good =
      reply && reply->bulk && reply->bulk->route().rdma && reply->bulk->size() == kTestBytes;
  if (is_good) {
    const Buffer into{.bytes = *bytes, .owner = bytes};
    const Status received = co_await connection->receive(*reply->bulk, into);
    is_good = received && checksum_of(*bytes) == reply->frame.probe().checksum();
    if (received && !is_good) self->set_aside(*connection, way.rail, "it damaged its test bytes");
  }
  const Lock lock(self->mutex_);
  self->path_of(connection->address(), way.rail).state =
      is_good ? Path::State::kGood : Path::State::kInDoubt;
}

Failure RdmaReader::set_aside(const Connection& connection, const std::shared_ptr<Rail>& rail,
                              const std::string& why, bool has_stalled) {
  table_.rdma_failed(connection.address(), rail->plan().port, why);
  const Lock lock(mutex_);
  Path& path = path_of(connection.address(), rail);
  if (const Clock::time_point now = Clock::now(); now >= path.next_test) {
    const bool is_relapse = now - path.next_test < kLongestPause;
    path.pause = std::clamp(is_relapse ? 2 * path.pause : 0s, kShortestPause, kLongestPause);
    path.next_test = now + path.pause;
  }
  // A fabric tends to stall as a whole, and a fetch must not wait for each rail in turn.
  const Path failed = path;
  path.state = Path::State::kInDoubt;
  const auto rails = rails_.open();
  for (const auto& other : rails) {
    if (!has_stalled || failed.state != Path::State::kGood || connection.needs_rdma()) break;
    path_of(connection.address(), other) = {other, Path::State::kInDoubt, failed.next_test,
                                            failed.pause};
  }
  const auto is_good = [&](const auto& other) SHUFFLED_REQUIRES(mutex_) {
    return path_of(connection.address(), other).state == Path::State::kGood;
  };
  const bool has_other_way = !connection.needs_rdma() || std::ranges::any_of(rails, is_good);
  return fail(has_other_way ? Code::kAborted : Code::kUnavailable, "RDMA on {}: {}",
              rail->plan().port, why);
}

RdmaReader::Path& RdmaReader::path_of(const std::string& address,
                                      const std::shared_ptr<Rail>& rail) {
  if (paths_.size() > kMostPaths) paths_.clear();
  Path& path = paths_[{address, rail->plan().port}];
  if (path.rail.lock() != rail) path = {rail};
  return path;
}

}  // namespace shuffled
