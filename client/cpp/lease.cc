#include "client/cpp/lease.h"

#include <algorithm>
#include <cstdlib>

#include "client/cpp/unary.h"
#include "common/random.h"
#include "common/text.h"
#include "shuffled/v1/lease.pb.h"

namespace shuffled::client {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

// Long enough to be no limit, and short enough to add to a clock.
constexpr milliseconds kCentury = std::chrono::years(100);

v1::AcquireRequest message_for(const LeaseRequest& request) {
  v1::AcquireRequest message;
  message.set_token(random_hex(8));
  for (const Want& want : request.wants) {
    v1::Want& added = *message.add_wants();
    added.set_resource(want.resource);
    added.set_amount(want.amount);
  }
  if (request.pid) message.set_pid(*request.pid);
  if (request.ttl != milliseconds(0)) message.set_ttl_ms(request.ttl.count());
  message.set_wait(request.timeout > milliseconds(0));
  message.set_label(request.label);
  message.mutable_environment()->insert(request.environment.begin(), request.environment.end());
  return message;
}

Status ask(Connector& connector, const v1::AcquireRequest& request, v1::AcquireResponse& grant) {
  const auto channel = connector.channel();
  SHUFFLED_TRY(channel);
  const std::unique_ptr<Call> call = (*channel)->start("LeaseService/Acquire");
  SHUFFLED_TRY(call->write(request));
  // The daemon keeps the time of a wait, and knows why it was in vain, so it gets a little longer.
  return call->read(
      grant, request.wait() ? milliseconds(request.timeout_ms()) + kLeastSilence : milliseconds(0));
}

Result<bool> send_release(Connector& connector, const std::string& id) {
  v1::ReleaseRequest request;
  request.set_lease_id(id);
  return unary<v1::ReleaseResponse>(connector, "LeaseService/Release", request)
      .transform(&v1::ReleaseResponse::released);
}

Status send_renewal(Connector& connector, const std::string& id) {
  v1::RenewLeaseRequest request;
  request.set_lease_id(id);
  SHUFFLED_TRY(unary<v1::RenewLeaseResponse>(connector, "LeaseService/RenewLease", request));
  return {};
}

}  // namespace

std::map<std::string, std::string> gpu_confinement() {
  std::map<std::string, std::string> variables;
  for (const char* name :
       {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"}) {
    if (const char* value = std::getenv(name)) variables[name] = printable(value);
  }
  return variables;
}

Lease::Lease(std::shared_ptr<Connector> connector, std::unique_ptr<v1::AcquireResponse> grant)
    : connector_(std::move(connector)), grant_(std::move(grant)) {}

Lease::Lease(Lease&& other) noexcept = default;

Lease::~Lease() { std::ignore = release(); }

const std::string& Lease::id() const { return grant_->lease_id(); }

std::map<std::string, std::string> Lease::environment() const {
  return {grant_->environment().begin(), grant_->environment().end()};
}

Status Lease::renew() const {
  if (!connector_) return fail(Code::kNotFound, "the lease was released or detached");
  return send_renewal(*connector_, id());
}

Status Lease::release() {
  if (connector_) SHUFFLED_TRY(send_release(*connector_, id()));
  detach();
  return {};
}

Result<Lease> Client::acquire(const LeaseRequest& request) const {
  if (request.pid && request.ttl != milliseconds(0)) {
    return fail(Code::kInvalidArgument, "a lease follows a process or a time limit, not both");
  }
  v1::AcquireRequest message = message_for(request);
  const Clock::time_point deadline = Clock::now() + std::min(request.timeout, kCentury);
  auto grant = std::make_unique<v1::AcquireResponse>();
  for (Retries retries(connector_->options().retry_for);;) {
    const Clock::time_point started = Clock::now();
    message.set_timeout_ms(
        std::max(std::chrono::ceil<milliseconds>(deadline - started), milliseconds(1)).count());
    const Status granted = ask(*connector_, message, *grant);
    if (granted) return Lease(connector_, std::move(grant));
    // Each restart during a long wait gets its own time for retries.
    if (Clock::now() - started > milliseconds(100)) retries.reset();
    const bool is_late = message.wait() && Clock::now() > deadline;
    if (is_late || !retries.pause_after(granted.error())) return Failure(granted.error());
  }
}

Result<bool> Client::release_lease(const std::string& id) const {
  return send_release(*connector_, id);
}

Status Client::renew_lease(const std::string& id) const { return send_renewal(*connector_, id); }

Result<v1::ListLeasesResponse> Client::leases() const {
  return unary<v1::ListLeasesResponse>(*connector_, "LeaseService/ListLeases",
                                       v1::ListLeasesRequest());
}

}  // namespace shuffled::client
