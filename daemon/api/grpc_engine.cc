#include "daemon/api/grpc_engine.h"

#include <grpc/event_engine/event_engine.h>

namespace shuffled {
namespace {

namespace engines = grpc_event_engine::experimental;

thread_local Loop* loop_for_grpc = nullptr;

// All but Run() is left to gRPC's own engine.
class LoopEngine : public engines::EventEngine {
 public:
  void Run(Closure* closure) override {
    Run([closure] { closure->Run(); });
  }

  void Run(absl::AnyInvocable<void()> closure) override {
    if (loop_for_grpc == nullptr) return own_->Run(std::move(closure));
    loop_for_grpc->post(std::move(closure));
  }

  TaskHandle RunAfter(Duration when, Closure* closure) override {
    return own_->RunAfter(when, closure);
  }
  TaskHandle RunAfter(Duration when, absl::AnyInvocable<void()> closure) override {
    return own_->RunAfter(when, std::move(closure));
  }
  bool Cancel(TaskHandle handle) override { return own_->Cancel(handle); }
  bool IsWorkerThread() override { return own_->IsWorkerThread(); }
  void* QueryExtension(absl::string_view id) override { return own_->QueryExtension(id); }

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, absl::AnyInvocable<void(absl::Status)> on_shutdown,
      const engines::EndpointConfig& config,
      std::unique_ptr<engines::MemoryAllocatorFactory> allocators) override {
    return own_->CreateListener(std::move(on_accept), std::move(on_shutdown), config,
                                std::move(allocators));
  }
  ConnectionHandle Connect(OnConnectCallback on_connect, const ResolvedAddress& address,
                           const engines::EndpointConfig& config,
                           engines::MemoryAllocator allocator, Duration timeout) override {
    return own_->Connect(std::move(on_connect), address, config, std::move(allocator), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return own_->CancelConnect(handle); }
  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return own_->GetDNSResolver(options);
  }

 private:
  std::shared_ptr<EventEngine> own_ = engines::CreateEventEngine();
};

}  // namespace

void install_grpc_engine() { engines::SetDefaultEventEngine(std::make_shared<LoopEngine>()); }

void keep_grpc_work_on(Loop& loop) {
  loop.post([&loop] { loop_for_grpc = &loop; });
}

}  // namespace shuffled
