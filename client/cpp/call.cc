#include "client/cpp/call.h"

#include <fcntl.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <poll.h>
#include <sys/socket.h>

#include <atomic>
#include <optional>
#include <utility>

#include "common/text.h"
#include "common/unix_socket.h"
#include "proto/convert.h"

namespace shuffled::client {
namespace {

class GrpcChannel : public Channel, public std::enable_shared_from_this<GrpcChannel> {
 public:
  GrpcChannel(std::shared_ptr<grpc::Channel> channel, Descriptor connection, Options options)
      : stub_(std::move(channel)),
        connection_(std::move(connection)),
        options_(std::move(options)) {}

  std::unique_ptr<Call> start(const std::string& method) override;
  bool is_broken() const override {
    pollfd socket{.fd = connection_.get(), .events = POLLRDHUP};
    return is_broken_ || ::poll(&socket, 1, 0) > 0;
  }
  std::uint64_t times_heard() const override { return times_heard_; }

 private:
  friend class GrpcCall;

  grpc::GenericStub stub_;
  // A second descriptor for gRPC's socket.
  Descriptor connection_;
  const Options options_;
  std::atomic<bool> is_broken_ = false;
  std::atomic<std::uint64_t> times_heard_ = 0;
};

// A question on the side, which a busy daemon answers and a frozen one does not.
struct Probe {
  Probe(grpc::GenericStub& stub, grpc::CompletionQueue& queue) {
    const grpc::Slice empty;
    reader = stub.PrepareUnaryCall(&context, "/grpc.health.v1.Health/Check",
                                   grpc::ByteBuffer(&empty, 1), &queue);
    reader->StartCall();
    reader->Finish(&response, &status, this);
  }

  grpc::ClientContext context;
  grpc::ByteBuffer response;
  grpc::Status status;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
};

// The asynchronous API, one step at a time: the blocking one can only time out a whole call.
class GrpcCall : public Call {
 public:
  GrpcCall(std::shared_ptr<GrpcChannel> channel, const std::string& method)
      : channel_(std::move(channel)), method_("/shuffled.v1." + method) {
    // The headers then leave with the first message, and starting has no step of its own.
    context_.set_initial_metadata_corked(true);
    stream_ = channel_->stub_.PrepareCall(&context_, method_, &queue_);
    stream_->StartCall(nullptr);
  }
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;

  ~GrpcCall() override {
    if (!outcome_) {
      context_.TryCancel();
      Patience patience(channel_->options_);
      std::ignore = collect_outcome(patience);
    }
    if (probe_) probe_->context.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  Status write(const Message& message, Patience& patience) override {
    if (outcome_) return ended_early(patience);
    const grpc::Slice slice(message.ByteSizeLong());
    if (slice.size() > kMaxMessageBytes) {
      return fail(Code::kInvalidArgument, "the request is {}, and the limit is {}; split it",
                  format_size(slice.size()), format_size(kMaxMessageBytes));
    }
    message.SerializeWithCachedSizesToArray(const_cast<std::uint8_t*>(slice.begin()));
    const grpc::ByteBuffer bytes(&slice, 1);
    stream_->Write(bytes, this);
    return finish_step(patience) ? Status() : ended_early(patience);
  }

  Status read(Message& message, Patience& patience) override {
    grpc::ByteBuffer bytes;
    if (outcome_ || !read_bytes(bytes, patience)) return ended_early(patience);
    patience.note_life();
    grpc::ProtoBufferReader reader(&bytes);
    if (message.ParseFromZeroCopyStream(&reader)) return {};
    return fail(Code::kInternal, "the daemon's response is not a valid {}", message.GetTypeName());
  }

  Status finish(Patience& patience) override {
    if (!outcome_) {
      stream_->WritesDone(this);
      finish_step(patience);
    }
    return collect_outcome(patience);
  }

 private:
  bool finish_step(Patience& patience) {
    for (std::uint64_t heard = channel_->times_heard_;;) {
      const auto started = Patience::Clock::now();
      const auto deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                         gpr_time_from_millis(given_up_ ? 500 : 200, GPR_TIMESPAN));
      void* tag = nullptr;
      bool ok = false;
      while (queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
        if (tag == this) return ok;
        if (probe_->status.ok()) ++channel_->times_heard_;
        probe_.reset();
      }
      const std::uint64_t heard_before = std::exchange(heard, channel_->times_heard());
      if (given_up_) {
        // gRPC ends no write while its socket is full, even of a call that is cancelled.
        ::shutdown(channel_->connection_.get(), SHUT_RDWR);
      } else if (Status goes_on =
                     patience.note_wait(Patience::Clock::now() - started, heard != heard_before);
                 !goes_on) {
        given_up_ = std::move(goes_on.error());
        context_.TryCancel();
      } else if (!probe_ && patience.wants_sign_of_life()) {
        probe_ = std::make_unique<Probe>(channel_->stub_, queue_);
      }
    }
  }

  bool read_bytes(grpc::ByteBuffer& bytes, Patience& patience) {
    stream_->Read(&bytes, this);
    has_read_all_ = !finish_step(patience);
    return !has_read_all_;
  }

  Status collect_outcome(Patience& patience) {
    if (outcome_) return *outcome_;
    // The status comes only after every response has been read.
    for (grpc::ByteBuffer unwanted; !has_read_all_;) read_bytes(unwanted, patience);
    grpc::Status status;
    stream_->Finish(&status, this);
    finish_step(patience);
    return outcome_.emplace(status.ok() ? Status() : error_in(status));
  }

  Failure ended_early(Patience& patience) {
    const Status outcome = collect_outcome(patience);
    if (outcome) return fail(Code::kInternal, "the daemon ended the call early");
    // The daemon is gone, unless it was only this call that we gave up on.
    if (is_lost_) {
      channel_->is_broken_ = true;
      patience.note_absence();
    }
    return Failure(outcome.error());
  }

  Failure error_in(const grpc::Status& status) {
    if (given_up_) return Failure(*given_up_);
    const auto& trailers = context_.GetServerTrailingMetadata();
    const auto trailer = trailers.find(kErrorTrailer);
    v1::Error error;
    if (trailer != trailers.end() &&
        error.ParseFromString({trailer->second.data(), trailer->second.size()})) {
      return Failure(from_proto(error));
    }
    if (status.error_code() == grpc::StatusCode::UNIMPLEMENTED) {
      return fail(Code::kFailedPrecondition, "the daemon at {} is too old for {}",
                  channel_->options_.socket.string(), method_);
    }
    is_lost_ = true;
    return fail(Code::kUnavailable, "lost the daemon at {}: {}", channel_->options_.socket.string(),
                status.error_message());
  }

  std::shared_ptr<GrpcChannel> channel_;
  std::string method_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  bool has_read_all_ = false;
  bool is_lost_ = false;
  std::unique_ptr<Probe> probe_;
  std::optional<Error> given_up_;
  std::optional<Status> outcome_;
};

std::unique_ptr<Call> GrpcChannel::start(const std::string& method) {
  return std::make_unique<GrpcCall>(shared_from_this(), method);
}

}  // namespace

Result<std::shared_ptr<Channel>> Channel::connect(const Options& options,
                                                  const Patience& patience) {
  auto connected = connect_unix(options.socket, patience.longest_silence());
  if (!connected && connected.error().code == Code::kUnavailable) {
    connected.error().message += "; is shuffled running?";
  }
  SHUFFLED_TRY(connected);
  if (::fcntl(connected->get(), F_SETFL, O_NONBLOCK) != 0) {
    return fail_errno(errno, "cannot set up the socket");
  }
  grpc::ChannelArguments arguments;
  // Inline batches then wait in the daemon, under its budget, instead of piling up here.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 256 * kKiB);
  // Listings have no limit.
  arguments.SetMaxReceiveMessageSize(-1);
  Descriptor connection(::fcntl(connected->get(), F_DUPFD_CLOEXEC, 0));
  return std::make_shared<GrpcChannel>(
      grpc::CreateCustomInsecureChannelFromFd("shuffled", connected->release(), arguments),
      std::move(connection), options);
}

}  // namespace shuffled::client
