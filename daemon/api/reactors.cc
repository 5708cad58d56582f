#include "daemon/api/reactors.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <optional>

#include "daemon/api/grpc_endpoint.h"
#include "daemon/base/log.h"
#include "proto/convert.h"

namespace shuffled {
namespace {

Status parse(grpc::ByteBuffer buffer, Message& message) {
  grpc::ProtoBufferReader reader(&buffer);
  if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return {};
  return fail(Code::kInvalidArgument, "the request is not a valid {}", message.GetTypeName());
}

grpc::ByteBuffer serialize(const Message& message) {
  const grpc::Slice slice(message.ByteSizeLong());
  message.SerializeWithCachedSizesToArray(const_cast<std::uint8_t*>(slice.begin()));
  return {&slice, 1};
}

grpc::Status conclude(grpc::CallbackServerContext& context, const Caller& caller,
                      const Status& status) {
  if (status) return grpc::Status::OK;
  const v1::Error error = to_proto(status.error());
  log::debug("a call from pid {} failed: {}: {}", caller.pid, name_of(status.error().code),
             error.message());
  context.AddTrailingMetadata(kErrorTrailer, error.SerializeAsString());
  return {static_cast<grpc::StatusCode>(error.code()), error.message()};
}

class TaskStream : public Stream, public StreamReactor {
 public:
  TaskStream(grpc::CallbackServerContext& context, Loop& loop)
      : context_(context),
        loop_(loop),
        caller_(caller_named_by(context.peer())),
        read_(loop),
        write_(loop) {}

  static StreamReactor* start(grpc::CallbackServerContext& context, Loop& loop,
                              StreamHandler handler) {
    auto stream = std::make_shared<TaskStream>(context, loop);
    stream->self_ = stream;
    loop.spawn(run(stream, std::move(handler)));
    return stream.get();
  }

  Loop& loop() override { return loop_; }
  const Caller& caller() const override { return caller_; }

  Task<Result<bool>> read(Message& message) override {
    if (is_finished_) co_return false;
    StartRead(&incoming_);
    const bool got = co_await read_.wait();
    if (!got) co_return false;
    grpc::ByteBuffer bytes;
    bytes.Swap(&incoming_);
    SHUFFLED_CO_TRY(parse(bytes, message));
    co_return true;
  }

  Task<Status> write(const Message& message) override {
    SHUFFLED_CHECK(!is_finished_);
    const grpc::ByteBuffer bytes = serialize(message);
    StartWrite(&bytes);
    const bool written = co_await write_.wait();
    if (!written) co_return fail(Code::kCancelled, "the client has gone");
    co_return Status();
  }

  void on_cancel(std::function<void()> handler) override {
    on_cancel_ = std::move(handler);
    if (is_cancelled_) on_cancel_();
  }

 private:
  class Completion {
   public:
    explicit Completion(Loop& loop) : done_(loop) {}

    Task<bool> wait() {
      co_await done_.wait();
      co_return succeeded_;
    }

    void set(bool succeeded) {
      succeeded_ = succeeded;
      done_.notify_all();
    }

   private:
    Signal done_;
    bool succeeded_ = false;
  };

  static Task<> run(std::shared_ptr<TaskStream> self, StreamHandler handler) {
    const Status status = co_await handler(self);
    self->is_finished_ = true;
    self->on_cancel_ = nullptr;
    self->Finish(conclude(self->context_, self->caller_, status));
  }

  // gRPC calls these on any thread, and OnDone last. The loop keeps that order.
  void OnReadDone(bool ok) override {
    loop_.post([this, ok] { read_.set(ok); });
  }

  void OnWriteDone(bool ok) override {
    loop_.post([this, ok] { write_.set(ok); });
  }

  void OnCancel() override {
    loop_.post([this] {
      is_cancelled_ = true;
      if (on_cancel_) on_cancel_();
    });
  }

  void OnDone() override {
    Loop& loop = loop_;
    const Loop::Hold hold = loop.hold();
    loop.post([last = std::move(self_)] {});
  }

  grpc::CallbackServerContext& context_;
  Loop& loop_;
  Caller caller_;
  // Keeps this alive for as long as gRPC may call it.
  std::shared_ptr<TaskStream> self_;
  grpc::ByteBuffer incoming_;
  Completion read_;
  Completion write_;
  std::function<void()> on_cancel_;
  bool is_cancelled_ = false;
  bool is_finished_ = false;
};

Task<Status> answer(const Caller& caller, Cancellation& cancellation,
                    const grpc::ByteBuffer& request, grpc::ByteBuffer& response,
                    Reservation& response_memory, const UnaryCall& call) {
  // Small requests are free, so that status and removal still work when the budget is full. A list
  // of empty messages takes this many times its size once it is parsed.
  constexpr std::size_t kFreeBytes = 64 * kKiB;
  constexpr std::size_t kGrowth = 32;
  const auto account = call.admit(caller);
  SHUFFLED_CO_TRY(account);
  const auto memory =
      request.Length() <= kFreeBytes
          ? Reservation()
          : (*account)->memory->reserve(kGrowth * request.Length(), "a request of this size");
  SHUFFLED_CO_TRY(memory);
  SHUFFLED_CO_TRY(parse(request, *call.request));
  const Status handled = co_await call.handle(caller, cancellation);
  SHUFFLED_CO_TRY(handled);
  grpc::ByteBuffer bytes = serialize(*call.response);
  // A listing has no limit, and stays in memory until its client reads it.
  if (bytes.Length() > kMaxMessageBytes && !caller.is_administrator) {
    auto reserved = (*account)->memory->reserve(bytes.Length(), "a listing of this size");
    SHUFFLED_CO_TRY(reserved);
    response_memory = std::move(*reserved);
  }
  response.Swap(&bytes);
  co_return Status();
}

class UnaryTask : public grpc::ServerUnaryReactor {
 public:
  explicit UnaryTask(Loop& loop) : loop_(loop) {}

  Task<> run(grpc::CallbackServerContext& context, const grpc::ByteBuffer& request,
             grpc::ByteBuffer& response, UnaryCall call) {
    const Caller caller = caller_named_by(context.peer());
    const Status status =
        co_await answer(caller, cancellation_, request, response, response_memory_, call);
    Finish(conclude(context, caller, status));
  }

 private:
  // gRPC calls these on any thread, and OnDone last. The loop keeps that order.
  void OnCancel() override {
    loop_.post([this] { cancellation_.cancel(); });
  }

  void OnDone() override {
    Loop& loop = loop_;
    const Loop::Hold hold = loop.hold();
    loop.post([last = std::unique_ptr<UnaryTask>(this)] {});
  }

  Loop& loop_;
  Cancellation cancellation_;
  Reservation response_memory_;
};

}  // namespace

StreamReactor* serve_stream(grpc::CallbackServerContext& context, Loop& loop,
                            StreamHandler handler) {
  return TaskStream::start(context, loop, std::move(handler));
}

grpc::ServerUnaryReactor* serve_unary(grpc::CallbackServerContext& context, Loop& loop,
                                      const grpc::ByteBuffer& request, grpc::ByteBuffer& response,
                                      UnaryCall call) {
  auto task = std::make_unique<UnaryTask>(loop);
  loop.spawn(task->run(context, request, response, std::move(call)));
  return task.release();
}

}  // namespace shuffled
