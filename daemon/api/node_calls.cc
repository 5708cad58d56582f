#include <unistd.h>

#include "common/text.h"
#include "daemon/api/calls.h"
#include "proto/convert.h"

namespace shuffled::calls {
namespace {

void describe_store(Store& store, v1::GetStatusResponse& response) {
  const std::vector<DataDirectory>& directories = store.directories().all();
  for (const DataDirectory& directory : directories) {
    v1::GetStatusResponse::DataDirectory& entry = *response.add_data_directories();
    entry.set_path(printable(directory.path.string()));
    entry.set_problem(printable(directory.health->problem()));
  }
  v1::GetStatusResponse::Stored& stored = *response.mutable_stored();
  for (const AppSnapshot& app : store.registry().snapshot()) {
    stored.set_apps(stored.apps() + 1);
    for (const auto& [id, shuffle] : app.shuffles) {
      const Usage usage = shuffle->usage();
      stored.set_shuffles(stored.shuffles() + 1);
      stored.set_outputs(stored.outputs() + usage.outputs);
      stored.set_bytes(stored.bytes() + usage.bytes);
      for (std::size_t i = 0; i < directories.size(); ++i) {
        auto& entry = *response.mutable_data_directories(static_cast<int>(i));
        entry.set_stored_bytes(entry.stored_bytes() + shuffle->bytes_in(directories[i]));
      }
    }
  }
}

void describe_counters(const Counters& counters, v1::GetStatusResponse& response) {
  v1::GetStatusResponse::Open& open = *response.mutable_open();
  open.set_windows(counters.open_windows);
  open.set_publishes(counters.open_publishes);
  open.set_fetches(counters.open_fetches);
  v1::GetStatusResponse::Traffic& traffic = *response.mutable_traffic();
  traffic.set_published_bytes(counters.published_bytes);
  traffic.set_fetched_local_bytes(counters.fetched_local_bytes);
  traffic.set_fetched_remote_bytes(counters.fetched_remote_bytes);
  traffic.set_served_bytes(counters.served_bytes);
  traffic.set_window_bytes(counters.window_bytes);
  traffic.set_inline_bytes(counters.inline_bytes);
}

}  // namespace

Task<Status> open_window(Node& node, std::shared_ptr<Stream> stream) {
  v1::OpenWindowRequest request;
  const Status got = co_await stream->read_first(request);
  SHUFFLED_CO_TRY(got);
  const std::size_t wanted = request.size() == 0 ? node.window_size : request.size();
  const Uid uid = stream->caller().uid;
  auto create = [&node, wanted, user = node.store.accounts().of_user(uid)] {
    return Window::create(wanted, *user->memory, node.transport, node.counters.open_windows);
  };
  auto created = co_await node.disk.writers.compute(stream->loop(), uid, std::move(create));
  SHUFFLED_CO_TRY(created);
  v1::OpenWindowResponse response;
  response.set_size(created->window->size());
  const WindowTable::Listing listing = node.windows->add(std::move(*created), stream->caller());
  response.set_window_id(listing.id);
  response.set_ticket(listing.ticket);
  Status outcome = co_await stream->write(response);
  if (outcome) outcome = co_await stream->wait_for_end(request);
  node.windows->remove(listing);
  co_return outcome;
}

Task<Status> get_status(Context context, const v1::GetStatusRequest& /*request*/,
                        v1::GetStatusResponse& response) {
  const Node& node = context.node;
  response.set_version(kVersion);
  *response.mutable_location() = to_proto(node.location());
  response.set_pid(::getpid());
  response.set_uptime_seconds((Clock::now() - node.started) / std::chrono::seconds(1));
  if (node.transport != nullptr) {
    response.set_transport(node.transport->name());
    for (const std::string& device : node.transport->devices()) {
      response.add_devices(printable(device));
    }
  }
  response.set_interface(printable(node.interface));
  response.set_scratch_directory(printable(node.scratch_directory));
  response.set_workers(node.loops.size());
  response.mutable_memory()->set_budget_bytes(node.budget.limit());
  response.mutable_memory()->set_used_bytes(node.budget.used());
  response.mutable_memory()->set_peak_bytes(node.budget.peak());
  describe_store(node.store, response);
  describe_counters(node.counters, response);
  co_return Status();
}

Task<Status> list_peers(Context context, const v1::ListPeersRequest& /*request*/,
                        v1::ListPeersResponse& response) {
  for (const PeerStatus& status : context.node.peer_table.snapshot()) {
    v1::Peer& peer = *response.add_peers();
    *peer.mutable_location() = to_proto(status.location);
    peer.set_version(status.version);
    peer.set_connections(status.connections);
    peer.set_transport(status.route.transport);
    peer.set_device(printable(status.route.device));
    peer.set_rdma(status.route.rdma);
    peer.set_sent_bytes(status.sent_bytes);
    peer.set_received_bytes(status.received_bytes);
    peer.set_last_error(printable(status.last_error));
  }
  co_return Status();
}

}  // namespace shuffled::calls
