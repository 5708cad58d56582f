#include "common/text.h"
#include "daemon/api/calls.h"

namespace shuffled::calls {
namespace {

using doctor::Findings;

constexpr std::size_t kProbeBytes = kMiB;

// Into a window, so that it fails wherever a client's fetch would.
Task<Result<doctor::Transfer>> transfer_from(const Context& context, std::string address) {
  Node& node = context.node;
  auto create = [&node, user = node.store.accounts().of_user(context.caller.uid)] {
    return Window::create(kProbeBytes, *user->memory, node.counters.open_windows);
  };
  const auto created =
      co_await node.disk.writers.compute(context.loop, context.caller.uid, std::move(create));
  SHUFFLED_CO_TRY(created);
  const auto region = std::make_shared<Region>(
      WindowShare(created->window).lend(kMinBatchBytes, kProbeBytes).value());
  Buffer buffer = region->buffer();
  buffer.owner = region;
  const Location peer{address};
  // The first one pays for connecting.
  const auto first = co_await node.peers.probe(context.loop, peer, buffer);
  SHUFFLED_CO_TRY(first);
  const Clock::time_point began = Clock::now();
  const auto size = co_await node.peers.probe(context.loop, peer, buffer);
  SHUFFLED_CO_TRY(size);
  doctor::Transfer transfer{*size, Clock::now() - began};
  for (const PeerStatus& status : node.peer_table.snapshot()) {
    if (status.location.address != address) continue;
    transfer.version = status.version;
    transfer.route = status.route;
    transfer.rdma_problem = status.rdma_problem();
  }
  co_return transfer;
}

// Any check can hang, on a disk or a name server, and is then reported instead of waited for.
template <typename Check>
Task<> add(const Context& context, std::string name, Check check, v1::DiagnoseResponse& response) {
  auto job = [check = std::move(check)] { return Result<Findings>(check()); };
  auto found =
      co_await context.node.disk.writers.compute(context.loop, context.caller.uid, std::move(job));
  if (!found) {
    found = Findings{doctor::fault(name, "the check did not finish: " + found.error().message,
                                   "look for a hung disk or mount in `dmesg`")};
  }
  for (v1::Finding& finding : *found) *response.add_findings() = std::move(finding);
}

}  // namespace

Task<Status> diagnose(Context context, const v1::DiagnoseRequest& request,
                      v1::DiagnoseResponse& response) {
  const Node& node = context.node;
  const doctor::Setup& setup = node.setup;
  std::optional<HostPort> peer;
  if (!request.peer().empty()) {
    const auto parsed = HostPort::parse(request.peer());
    SHUFFLED_CO_TRY(parsed);
    peer = *parsed;
  }
  // A check can hold a disk thread for as long as a name server or a sync takes.
  static Counter running = 0;
  const Counted counted(running);
  if (running > 1 && !context.caller.is_administrator) {
    co_return fail(Code::kResourceExhausted, "another check of this node is under way");
  }
  auto network = [&setup, rails = node.rails.problems()] {
    return doctor::check_network(setup, rails);
  };
  co_await add(context, "listen", network, response);
  for (const DataDirectory& directory : node.store.directories().all()) {
    auto check = [&directory] { return doctor::check_directory(directory); };
    co_await add(context, "directory", check, response);
  }
  auto socket = [&setup] { return doctor::check_socket(setup.socket); };
  co_await add(context, "socket", socket, response);
  if (!peer) {
    for (v1::Finding& finding : doctor::check_known_peers(node.peer_table)) {
      *response.add_findings() = std::move(finding);
    }
    co_return Status();
  }
  const auto transfer = co_await transfer_from(context, peer->to_string());
  auto judge = [&setup, peer = *peer, transfer] {
    return doctor::check_peer(setup, peer, transfer);
  };
  co_await add(context, "peer", std::move(judge), response);
  co_return Status();
}

}  // namespace shuffled::calls
