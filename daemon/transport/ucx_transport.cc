#include "daemon/transport/ucx_transport.h"

#include <netinet/in.h>

#include <cstring>
#include <ranges>

#include "common/text.h"
#include "daemon/base/log.h"
#include "daemon/transport/ucx_link.h"

namespace shuffled {
namespace {

using asio::ip::tcp;

ucs_sock_addr_t socket_address(const tcp::endpoint& address) {
  return {address.data(), static_cast<socklen_t>(address.size())};
}

Result<ucp_context_h> create_context() {
  ucp_config_t* config = nullptr;
  ucs_status_t status = ucp_config_read(nullptr, nullptr, &config);
  if (status != UCS_OK) {
    return ucx_failure(Code::kInvalidArgument, "UCX refuses its settings", status);
  }
  // No RMA or atomics: UCX would emulate them over TCP, with no check of the address.
  const ucp_params_t parameters{
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
      .mt_workers_shared = 1,
  };
  ucp_context_h context = nullptr;
  status = ucp_init(&parameters, config, &context);
  ucp_config_release(config);
  if (status != UCS_OK) return ucx_failure(Code::kFailedPrecondition, "cannot start UCX", status);
  return context;
}

class UcxTransport : public Transport {
 public:
  UcxTransport(ucp_context_h context, Loops& loops, std::string devices)
      : context_(context), loops_(loops), devices_(std::move(devices)) {}
  UcxTransport(const UcxTransport&) = delete;
  UcxTransport& operator=(const UcxTransport&) = delete;

  ~UcxTransport() override {
    UcxTransport::stop_listening();
    for (const auto& links : links_) {
      UcxWorker& worker = links->worker();
      worker.loop().run_and_wait(worker.stop(worker.loop().index() == 0 ? listener_ : nullptr));
    }
    ucp_cleanup(context_);
  }

  Status add_worker(Loop& loop, bool busy_poll) {
    auto worker = UcxWorker::create(context_, loop, busy_poll);
    SHUFFLED_TRY(worker);
    return links_.emplace_back(std::make_unique<UcxLinks>(std::move(*worker)))->receive_messages();
  }

  std::string name() const override { return "ucx"; }

  std::vector<std::string> devices() const override {
    return std::ranges::to<std::vector<std::string>>(std::views::split(devices_, ','));
  }

  Result<std::unique_ptr<Registration>> register_memory(MutableBytes memory) override {
    const ucp_mem_map_params_t parameters{
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = memory.data(),
        .length = memory.size(),
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    ucp_mem_h handle = nullptr;
    const ucs_status_t status = ucp_mem_map(context_, &parameters, &handle);
    if (status == UCS_OK) return std::make_unique<UcxRegistration>(context_, handle);
    return fail(Code::kResourceExhausted,
                "cannot register {} with the RDMA device ({}); raise the memlock limit",
                format_size(memory.size()), ucs_status_string(status));
  }

  Result<std::uint16_t> listen(const tcp::endpoint& address, Accept accept) override {
    accept_ = std::move(accept);
    Result<std::uint16_t> port;
    loops_[0].run_and_wait([&] { port = create_listener(address); });
    return port;
  }

  // The listener itself stays, and rejects, until its worker is destroyed.
  void stop_listening() override {
    loops_[0].run_and_wait([this] { is_accepting_ = false; });
    // A request that was handed to another loop must be consumed before its listener goes.
    for (std::size_t index = 0; index < loops_.size(); ++index) loops_[index].run_and_wait([] {});
  }

  Result<std::shared_ptr<Link>> dial(Loop& loop, const tcp::endpoint& address) override {
    return links_[loop.index()]->open({
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr = socket_address(address),
    });
  }

 private:
  Result<std::uint16_t> create_listener(const tcp::endpoint& address) {
    const ucp_listener_params_t parameters{
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = socket_address(address),
        .conn_handler = {on_request, this},
    };
    UcxWorker& worker = links_[0]->worker();
    ucs_status_t status = ucp_listener_create(worker.handle(), &parameters, &listener_);
    if (status == UCS_ERR_BUSY) return fail(Code::kFailedPrecondition, "the port is in use");
    ucp_listener_attr_t attributes{.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    if (status == UCS_OK) status = ucp_listener_query(listener_, &attributes);
    if (status != UCS_OK) return fail(Code::kFailedPrecondition, "{}", ucs_status_string(status));
    is_accepting_ = true;
    worker.wake();
    tcp::endpoint bound = address;
    std::memcpy(bound.data(), &attributes.sockaddr, bound.size());
    return bound.port();
  }

  static void on_request(ucp_conn_request_h request, void* transport) noexcept {
    auto& self = *static_cast<UcxTransport*>(transport);
    if (!self.is_accepting_) {
      ucp_listener_reject(self.listener_, request);
      return;
    }
    UcxLinks& links = *self.links_[self.accepted_++ % self.links_.size()];
    // If the query fails, it stays 0.0.0.0, which is in no real subnet.
    tcp::endpoint from;
    ucp_conn_request_attr_t attributes{.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR};
    if (ucp_conn_request_query(request, &attributes) == UCS_OK) {
      std::memcpy(from.data(), &attributes.client_address, from.capacity());
    }
    links.worker().loop().post([&self, &links, request, from] {
      auto link =
          links.open({.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
      if (link) {
        self.accept_(links.worker().loop(), std::move(*link), from.address());
      } else {
        log::warning("cannot accept a peer's connection: {}", link.error().message);
      }
    });
  }

  ucp_context_h context_;
  Loops& loops_;
  std::string devices_;
  // One for each loop.
  std::vector<std::unique_ptr<UcxLinks>> links_;
  Accept accept_;

  // These belong to the first loop.
  ucp_listener_h listener_ = nullptr;
  bool is_accepting_ = false;
  std::size_t accepted_ = 0;
};

}  // namespace

Result<std::unique_ptr<Transport>> make_ucx_transport(Loops& loops, const UcxSettings& settings,
                                                      bool busy_poll) {
  const auto context = create_context();
  SHUFFLED_TRY(context);
  auto transport = std::make_unique<UcxTransport>(*context, loops, settings.at("NET_DEVICES"));
  ucp_context_attr_t attributes{.field_mask = UCP_ATTR_FIELD_THREAD_MODE};
  if (ucp_context_query(*context, &attributes) != UCS_OK ||
      attributes.thread_mode != UCS_THREAD_MODE_MULTI) {
    return fail(Code::kFailedPrecondition, "this UCX library was built without --enable-mt");
  }
  for (std::size_t index = 0; index < loops.size(); ++index) {
    Status added;
    loops[index].run_and_wait([&] { added = transport->add_worker(loops[index], busy_poll); });
    SHUFFLED_TRY(added);
  }
  return transport;
}

}  // namespace shuffled
