#include "daemon/transport/ucx_link.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

namespace shuffled {
namespace {

// A message alone travels as an Active Message's data. With bulk, it is the header.
constexpr unsigned kMessageId = 0;
constexpr unsigned kMessageWithBulkId = 1;

// Below this, two more copies cost less than a rendezvous's round trip.
constexpr std::size_t kRendezvousFrom = 32 * kKiB;

void use_registration(ucp_request_param_t& parameters, const Buffer& buffer) {
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  parameters.memory_type = UCS_MEMORY_TYPE_HOST;
  if (buffer.registration == nullptr) return;
  parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
  parameters.memh = static_cast<const UcxRegistration*>(buffer.registration)->handle();
}

std::string joined(const std::set<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : "+") + name;
  return text;
}

class EagerBulk : public Bulk {
 public:
  explicit EagerBulk(Bytes bytes) : bytes_(bytes.begin(), bytes.end()) {}

  std::size_t size() const override { return bytes_.size(); }

  Task<Status> receive(Buffer into) override {
    SHUFFLED_CHECK(into.bytes.size() == size());
    std::ranges::copy(bytes_, into.bytes.begin());
    co_return Status();
  }

 private:
  std::vector<std::byte> bytes_;
};

class RendezvousBulk : public Bulk {
 public:
  RendezvousBulk(std::shared_ptr<UcxWorker> worker, void* descriptor, std::size_t size)
      : worker_(std::move(worker)), descriptor_(descriptor), size_(size) {}
  RendezvousBulk(const RendezvousBulk&) = delete;
  RendezvousBulk& operator=(const RendezvousBulk&) = delete;

  ~RendezvousBulk() override {
    if (descriptor_ == nullptr || worker_->handle() == nullptr) return;
    ucp_am_data_release(worker_->handle(), descriptor_);
    worker_->wake();
  }

  std::size_t size() const override { return size_; }

  Task<Status> receive(Buffer into) override {
    SHUFFLED_CHECK(into.bytes.size() == size_ && descriptor_ != nullptr);
    if (worker_->handle() == nullptr) {
      co_return fail(Code::kUnavailable, "the transport has stopped");
    }
    UcxWorker::Operation receiving(*worker_);
    ucp_request_param_t parameters = receiving.receive_parameters();
    use_registration(parameters, into);
    void* descriptor = std::exchange(descriptor_, nullptr);
    const ucs_status_t status = co_await receiving.finish(
        ucp_am_recv_data_nbx(worker_->handle(), descriptor, into.bytes.data(), size_, &parameters));
    if (status != UCS_OK) co_return ucx_failure(Code::kUnavailable, "the transfer failed", status);
    co_return Status();
  }

 private:
  std::shared_ptr<UcxWorker> worker_;
  void* descriptor_;
  std::size_t size_;
};

}  // namespace

class UcxLink : public Link, public std::enable_shared_from_this<UcxLink> {
 public:
  UcxLink(UcxLinks& owner, ucp_ep_h endpoint, bool is_accepted)
      : owner_(owner), endpoint_(endpoint), has_heard_peer_(is_accepted) {}

  void start(Handlers handlers) override { handlers_ = std::move(handlers); }

  Task<Status> send(std::string message, Buffer bulk) override {
    const bool with_bulk = !bulk.bytes.empty();
    SHUFFLED_CHECK(message.size() <= (with_bulk ? kMaxMessageBytesWithBulk : kMaxMessageBytes));
    // UCX can crash on an operation posted to a failed endpoint.
    if (endpoint_ == nullptr || has_failed_) {
      co_return fail(Code::kUnavailable, "the connection is closed");
    }
    UcxWorker::Operation sending(owner_.worker());
    ucp_request_param_t parameters = sending.send_parameters();
    use_registration(parameters, bulk);
    parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    parameters.flags =
        UCP_AM_SEND_FLAG_REPLY |
        (bulk.bytes.size() < kRendezvousFrom ? UCP_AM_SEND_FLAG_EAGER : UCP_AM_SEND_FLAG_RNDV);
    ucs_status_ptr_t request =
        with_bulk ? ucp_am_send_nbx(endpoint_, kMessageWithBulkId, message.data(), message.size(),
                                    bulk.bytes.data(), bulk.bytes.size(), &parameters)
                  : ucp_am_send_nbx(endpoint_, kMessageId, nullptr, 0, message.data(),
                                    message.size(), &parameters);
    const ucs_status_t status = co_await sending.finish(request);
    if (status != UCS_OK) co_return ucx_failure(Code::kUnavailable, "cannot send", status);
    co_return Status();
  }

  void close() override {
    if (endpoint_ == nullptr) return;
    const auto self = shared_from_this();
    owner_.links_.erase(endpoint_);
    owner_.worker().close_endpoint(std::exchange(endpoint_, nullptr));
  }

  Route route() const override {
    std::array<ucp_transport_entry_t, 64> lanes{};
    ucp_ep_attr_t attributes{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                             .transports = {lanes.data(), lanes.size(), sizeof lanes[0]}};
    if (endpoint_ == nullptr || has_failed_ || ucp_ep_query(endpoint_, &attributes) != UCS_OK) {
      return {};
    }
    std::set<std::string> transports;
    std::set<std::string> devices;
    for (const ucp_transport_entry_t& lane :
         std::span(lanes).first(attributes.transports.num_entries)) {
      // The lane with no device is the connection manager's, which carries no data.
      if (*lane.device_name == '\0') continue;
      transports.insert(lane.transport_name);
      devices.insert(lane.device_name);
    }
    const auto is_rdma = [](const std::string& name) {
      return name.ends_with("_verbs") || name.ends_with("_mlx5") || name == "srd";
    };
    return {joined(transports), joined(devices),
            !transports.empty() && std::ranges::all_of(transports, is_rdma)};
  }

  // UCX reports a refusal as "not connected", or as a reset if it came before its request had left.
  bool is_refusal(ucs_status_t status) const {
    return status == UCS_ERR_NOT_CONNECTED ||
           (status == UCS_ERR_CONNECTION_RESET && !has_heard_peer_);
  }

  // These two are called from inside UCX's progress, where UCX may not be entered again.
  void deliver(std::string message, std::unique_ptr<Bulk> bulk) {
    has_heard_peer_ = true;
    owner_.worker().loop().post([self = shared_from_this(), message = std::move(message),
                                 bulk = std::move(bulk)]() mutable {
      if (self->endpoint_ != nullptr) {
        self->handlers_.on_message(std::move(message), std::move(bulk));
      }
    });
  }

  void report_failure(std::string reason) {
    if (std::exchange(has_failed_, true)) return;
    owner_.worker().loop().post(
        [self = shared_from_this(), error = make_error(Code::kUnavailable, std::move(reason))] {
          if (self->endpoint_ != nullptr) self->handlers_.on_failure(error);
        });
  }

 private:
  UcxLinks& owner_;
  ucp_ep_h endpoint_;
  bool has_heard_peer_;
  bool has_failed_ = false;
  Handlers handlers_;
};

Status UcxLinks::receive_messages() {
  for (const unsigned id : {kMessageId, kMessageWithBulkId}) {
    const ucp_am_handler_param_t parameters{
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = id == kMessageId ? on_message<false> : on_message<true>,
        .arg = this,
    };
    const ucs_status_t status = ucp_worker_set_am_recv_handler(worker_->handle(), &parameters);
    if (status != UCS_OK) {
      return ucx_failure(Code::kInternal, "cannot receive Active Messages", status);
    }
  }
  return {};
}

Result<std::shared_ptr<Link>> UcxLinks::open(ucp_ep_params_t parameters) {
  // Without this mode a forced close is refused, and operations can hang.
  parameters.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
  parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
  parameters.err_handler = {on_error, this};
  ucp_ep_h endpoint = nullptr;
  const ucs_status_t status = ucp_ep_create(worker_->handle(), &parameters, &endpoint);
  worker_->wake();
  // Running out of descriptors shows as an I/O error.
  if (status == UCS_ERR_NO_MEMORY || status == UCS_ERR_IO_ERROR) {
    return ucx_failure(Code::kResourceExhausted, "cannot make a UCX endpoint", status);
  }
  if (status != UCS_OK) return fail(Code::kUnavailable, "{}", ucs_status_string(status));
  const bool is_accepted = (parameters.field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST) != 0;
  return links_[endpoint] = std::make_shared<UcxLink>(*this, endpoint, is_accepted);
}

template <bool kWithBulk>
ucs_status_t UcxLinks::on_message(void* links, const void* header, std::size_t header_size,
                                  void* data, std::size_t size,
                                  const ucp_am_recv_param_t* parameters) noexcept {
  auto& self = *static_cast<UcxLinks*>(links);
  if ((parameters->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) == 0) return UCS_OK;
  const auto found = self.links_.find(parameters->reply_ep);
  if (found == self.links_.end()) return UCS_OK;
  UcxLink& link = *found->second;
  const bool is_rendezvous = (parameters->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
  if (is_rendezvous ? !kWithBulk : size > Link::kMaxMessageBytes) {
    link.report_failure("the peer sent an oversized message");
    return UCS_OK;
  }
  if (!kWithBulk) {
    link.deliver(std::string(static_cast<const char*>(data), size), nullptr);
    return UCS_OK;
  }
  std::string message(static_cast<const char*>(header), header_size);
  if (!is_rendezvous) {
    link.deliver(std::move(message),
                 std::make_unique<EagerBulk>(Bytes(static_cast<const std::byte*>(data), size)));
    return UCS_OK;
  }
  link.deliver(std::move(message), std::make_unique<RendezvousBulk>(self.worker_, data, size));
  return UCS_INPROGRESS;
}

void UcxLinks::on_error(void* links, ucp_ep_h endpoint, ucs_status_t status) noexcept {
  auto& self = *static_cast<UcxLinks*>(links);
  const auto found = self.links_.find(endpoint);
  if (found == self.links_.end()) return;
  UcxLink& link = *found->second;
  link.report_failure(link.is_refusal(status) ? "Connection refused" : ucs_status_string(status));
}

}  // namespace shuffled
