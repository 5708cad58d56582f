#include <algorithm>
#include <condition_variable>
#include <thread>

#include "client/cpp/unary.h"

namespace shuffled::client {
namespace {

using namespace std::chrono_literals;

Result<std::unique_ptr<Call>> send_attach(Connector& connector, const v1::AttachAppRequest& request,
                                          v1::AttachAppResponse& response, const Options& limits) {
  Patience patience(limits);
  return patience.retry(
      [&] { return exchange(connector, "ShuffleService/AttachApp", request, response, patience); });
}

// An idle call does not notice that its daemon has restarted, so it is replaced well within the
// time that the app would last without it.
class LastingAttachment : public Attachment {
 public:
  LastingAttachment(std::shared_ptr<Connector> connector, v1::AttachAppRequest request,
                    std::unique_ptr<Call> call, std::chrono::milliseconds idle_timeout)
      : connector_(std::move(connector)),
        hasty_{.socket = connector_->options().socket, .timeout = 2s, .retry_for = 0s},
        request_(std::move(request)),
        period_(idle_timeout == 0s ? 1min
                                   : std::min<std::chrono::milliseconds>(idle_timeout / 4, 1min)),
        call_(std::move(call)),
        keeper_([this](const std::stop_token& stop) { keep(stop); }) {}
  LastingAttachment(const LastingAttachment&) = delete;
  LastingAttachment& operator=(const LastingAttachment&) = delete;

  ~LastingAttachment() override {
    keeper_ = {};
    Patience patience(hasty_);
    std::ignore = call_->finish(patience);
  }

 private:
  void keep(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, period_, [&] { return stop.stop_requested(); })) {
      v1::AttachAppResponse response;
      if (auto call = send_attach(*connector_, request_, response, hasty_))
        call_ = std::move(*call);
    }
  }

  const std::shared_ptr<Connector> connector_;
  // So that an absent daemon does not hold up the destructor.
  const Options hasty_;
  const v1::AttachAppRequest request_;
  const std::chrono::milliseconds period_;
  // The keeper's, while that runs.
  std::unique_ptr<Call> call_;
  std::jthread keeper_;
};

}  // namespace

Result<std::unique_ptr<Attachment>> Client::attach(const App& app,
                                                   std::chrono::seconds idle_timeout) const {
  v1::AttachAppRequest request;
  *request.mutable_app() = to_proto(app);
  request.set_idle_timeout_seconds(std::clamp<std::int64_t>(idle_timeout.count(), 0, UINT32_MAX));
  v1::AttachAppResponse response;
  auto call = send_attach(*connector_, request, response, connector_->options());
  SHUFFLED_TRY(call);
  return std::make_unique<LastingAttachment>(connector_, std::move(request), std::move(*call),
                                             std::chrono::seconds(response.idle_timeout_seconds()));
}

}  // namespace shuffled::client
