#include "tests/sim/client.h"

#include <sys/mman.h>

namespace shuffled::sim {

Client::Client(Cluster& cluster, Machine& machine, Uid uid)
    : machine(machine), caller(cluster.caller(uid)), node_(machine.front.node()) {
  if (!cluster.must_work && dice().one_in(10)) dies_at = now() + dice().spread(100us, 3s);
  if (dice().one_in(3)) open_window();
}

Client::~Client() {
  for (const auto& call : calls_) call->cancel();
}

std::shared_ptr<Call> Client::stream(Front::Streaming handler) {
  // A window does not outlast its daemon.
  if (machine.front.node() != node_) window_id = 0;
  return calls_.emplace_back(machine.front.stream(caller, handler));
}

void Client::open_window() {
  const auto call = stream(calls::open_window);
  v1::OpenWindowRequest request;
  request.set_size(dice().spread(kMinWindowBytes, kMiB));
  call->send(request);
  v1::OpenWindowResponse response;
  if (!call->receive(response, dies_at) || machine.front.node() != node_) return;
  // On a thread of the daemon, since it takes the daemon's lock.
  const auto descriptor = std::make_shared<Descriptor>();
  const auto collected = std::make_shared<Event>();
  scheduler->start(*machine.daemon(), [=, windows = node_->windows, uid = caller.uid] {
    *descriptor = windows->redeem(response.ticket(), uid);
    collected->set();
  });
  if (!collected->wait(Clock::now() + 100ms) || !*descriptor) return;
  window_ = Mapping::of_file(*descriptor, response.size(), PROT_READ | PROT_WRITE).value();
  window_id = response.window_id();
}

MutableBytes Client::bytes_of(const v1::Region& region) const {
  require(region.offset() + region.length() <= window_.bytes().size(),
          "a region lies outside its window");
  return window_.bytes().subspan(region.offset(), region.length());
}

bool is_passing(const Error& error) {
  return error.code == Code::kUnavailable || error.code == Code::kDeadlineExceeded ||
         error.code == Code::kResourceExhausted || is_own_doing(error);
}

}  // namespace shuffled::sim
