#include <algorithm>
#include <condition_variable>
#include <thread>

#include "client/cpp/streams.h"
#include "client/cpp/unary.h"

namespace shuffled::client {
namespace {

using namespace std::chrono_literals;

constexpr const char* kMethod = "ShuffleService/AttachApp";

// An idle call does not notice that its daemon has restarted, so it is replaced well within the
// time that the app would last without it.
class LastingAttachment : public Attachment {
 public:
  LastingAttachment(std::shared_ptr<Connector> connector, v1::AttachAppRequest request,
                    std::unique_ptr<Call> call, std::chrono::milliseconds idle_timeout)
      : connector_(std::move(connector)),
        request_(std::move(request)),
        period_(idle_timeout == 0s ? 1min
                                   : std::min<std::chrono::milliseconds>(idle_timeout / 4, 1min)),
        call_(std::move(call)),
        keeper_([this](const std::stop_token& stop) { keep(stop); }) {}
  LastingAttachment(const LastingAttachment&) = delete;
  LastingAttachment& operator=(const LastingAttachment&) = delete;

  ~LastingAttachment() override {
    keeper_ = {};
    std::ignore = call_->finish();
  }

 private:
  void keep(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, period_, [&] { return stop.stop_requested(); })) {
      // The first attempt may only find that the connection is dead.
      if (!attach_anew() && !stop.stop_requested()) std::ignore = attach_anew();
    }
  }

  Status attach_anew() {
    const auto channel = connector_->channel();
    SHUFFLED_TRY(channel);
    std::unique_ptr<Call> call = (*channel)->start(kMethod);
    v1::AttachAppResponse response;
    SHUFFLED_TRY(call->write(request_));
    SHUFFLED_TRY(call->read(response, kLeastSilence));
    call_ = std::move(call);
    return {};
  }

  const std::shared_ptr<Connector> connector_;
  const v1::AttachAppRequest request_;
  const std::chrono::milliseconds period_;
  // The keeper's, while that runs.
  std::unique_ptr<Call> call_;
  std::jthread keeper_;
};

}  // namespace

Result<std::unique_ptr<Attachment>> start_attachment(std::shared_ptr<Connector> connector,
                                                     v1::AttachAppRequest request) {
  v1::AttachAppResponse response;
  auto call = exchange(*connector, kMethod, request, response, false);
  SHUFFLED_TRY(call);
  return std::make_unique<LastingAttachment>(std::move(connector), std::move(request),
                                             std::move(*call),
                                             std::chrono::seconds(response.idle_timeout_seconds()));
}

}  // namespace shuffled::client
