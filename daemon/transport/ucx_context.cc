#include "daemon/transport/ucx_context.h"

#include <array>

#include "common/text.h"
#include "daemon/transport/ucx_worker.h"

namespace shuffled {

Result<std::shared_ptr<UcxContext>> UcxContext::create(const std::string& port,
                                                       const UcxSettings& settings,
                                                       bool can_sleep) {
  ucp_config_t* config = nullptr;
  ucs_status_t status = ucp_config_read(nullptr, nullptr, &config);
  if (status != UCS_OK) return ucx_failure("UCX refuses its settings", status);
  for (const auto& [name, value] : settings) {
    if (status == UCS_OK) status = ucp_config_modify(config, name.c_str(), value.c_str());
  }
  // No RMA or atomics: UCX may emulate them by messages, with no check of the address.
  const ucp_params_t parameters{
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_AM | (can_sleep ? std::uint64_t{UCP_FEATURE_WAKEUP} : 0),
      .mt_workers_shared = 1};
  ucp_context_h handle = nullptr;
  if (status == UCS_OK) status = ucp_init(&parameters, config, &handle);
  ucp_config_release(config);
  if (status != UCS_OK) return ucx_failure("cannot start UCX", status);
  auto context = std::make_shared<UcxContext>(handle, port);
  ucp_context_attr_t attributes{.field_mask = UCP_ATTR_FIELD_THREAD_MODE};
  if (ucp_context_query(handle, &attributes) != UCS_OK ||
      attributes.thread_mode != UCS_THREAD_MODE_MULTI) {
    return fail(Code::kFailedPrecondition, "this UCX library was built without --enable-mt");
  }
  return context;
}

Result<UcxContext::Memory> UcxContext::registered(const Buffer& buffer) {
  if (buffer.registration == nullptr) return nullptr;
  Registration& all = *buffer.registration;
  const Lock lock(all.mutex);
  Registration::Handle& known = all.handles[port_];
  if (known.context == this) return known.memory;
  known = {};
  const ucp_mem_map_params_t parameters{.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                      UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                        .address = all.bytes.data(),
                                        .length = all.bytes.size(),
                                        .memory_type = UCS_MEMORY_TYPE_HOST};
  ucp_mem_h memory = nullptr;
  if (const ucs_status_t status = ucp_mem_map(handle_, &parameters, &memory); status != UCS_OK) {
    return fail(Code::kUnavailable, "cannot register {} ({}); raise the memlock limit",
                format_size(all.bytes.size()), ucs_status_string(status));
  }
  known = {this, Memory(memory, [self = shared_from_this()](ucp_mem_h registered) {
             ucp_mem_unmap(self->handle_, registered);
           })};
  return known.memory;
}

void UcxContext::describe(const Memory& memory, ucp_request_param_t& parameters) {
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  parameters.memory_type = UCS_MEMORY_TYPE_HOST;
  if (!memory) return;
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  parameters.memh = static_cast<ucp_mem_h>(memory.get());
}

std::string transport_of(ucp_ep_h endpoint) {
  std::array<ucp_transport_entry_t, 1> lanes{};
  ucp_ep_attr_t attributes{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                           .transports = {lanes.data(), lanes.size(), sizeof lanes[0]}};
  const bool is_known = ucp_ep_query(endpoint, &attributes) == UCS_OK;
  return is_known && attributes.transports.num_entries > 0 ? lanes[0].transport_name : "rdma";
}

}  // namespace shuffled
