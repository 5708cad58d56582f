#include "client/cpp/call.h"

#include <fcntl.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/support/proto_buffer_reader.h>
#include <sys/socket.h>

#include <atomic>
#include <optional>

#include "common/text.h"
#include "common/unix_socket.h"
#include "proto/convert.h"

namespace shuffled::client {
namespace {

using std::chrono::milliseconds;

class GrpcChannel : public Channel, public std::enable_shared_from_this<GrpcChannel> {
 public:
  GrpcChannel(std::shared_ptr<grpc::Channel> channel, Descriptor connection, const Options& options)
      : stub_(std::move(channel)),
        connection_(std::move(connection)),
        socket_(options.socket),
        timeout_(options.timeout),
        longest_silence_(std::max(options.retry_for, kLeastSilence)) {}

  std::unique_ptr<Call> start(const std::string& method) override;
  bool is_broken() const override { return is_broken_; }

 private:
  friend class GrpcCall;

  grpc::GenericStub stub_;
  // A second descriptor for gRPC's socket.
  Descriptor connection_;
  std::string socket_;
  milliseconds timeout_;
  milliseconds longest_silence_;
  std::atomic<bool> is_broken_ = false;
  // On a silent daemon, which its other calls then need not wait for again.
  std::atomic<bool> was_hung_up_ = false;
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
      std::ignore = collect_outcome();
    }
    if (probe_) probe_->context.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  Status write(const Message& message) override {
    if (outcome_) return ended_early();
    const grpc::Slice slice(message.ByteSizeLong());
    if (slice.size() > kMaxMessageBytes) {
      return fail(Code::kInvalidArgument, "the request is {}, and the limit is {}; split it",
                  format_size(slice.size()), format_size(kMaxMessageBytes));
    }
    message.SerializeWithCachedSizesToArray(const_cast<std::uint8_t*>(slice.begin()));
    const grpc::ByteBuffer bytes(&slice, 1);
    stream_->Write(bytes, this);
    return finish_step() ? Status() : ended_early();
  }

  Status read(Message& message, milliseconds timeout) override {
    grpc::ByteBuffer bytes;
    if (outcome_ || !read_bytes(bytes, timeout)) return ended_early();
    grpc::ProtoBufferReader reader(&bytes);
    if (message.ParseFromZeroCopyStream(&reader)) return {};
    return fail(Code::kInternal, "the daemon's response is not a valid {}", message.GetTypeName());
  }

  Status finish() override {
    if (!outcome_) {
      stream_->WritesDone(this);
      finish_step();
    }
    return collect_outcome();
  }

 private:
  // Beats are counted, so that a pause of this process is not blamed on the daemon.
  bool finish_step(milliseconds timeout = {}) {
    if (timeout == milliseconds(0)) timeout = channel_->timeout_;
    if (timeout == milliseconds(0)) timeout = milliseconds::max();
    const milliseconds longest = channel_->longest_silence_;
    const milliseconds beat = std::min<milliseconds>(longest / 8, std::chrono::seconds(4));
    for (milliseconds waited{}, silent{};;) {
      const milliseconds step = given_up_ ? milliseconds(500) : std::min(beat, timeout - waited);
      const auto deadline = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                                         gpr_time_from_millis(step.count(), GPR_TIMESPAN));
      void* tag = nullptr;
      bool ok = false;
      while (queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
        if (tag == this) return ok;
        probe_.reset();
        silent = {};
      }
      waited += step;
      silent += step;
      if (given_up_) {
        // gRPC ends no write while its socket is full, even of a call that is cancelled.
        channel_->is_broken_ = true;
        channel_->was_hung_up_ = given_up_->code == Code::kUnavailable;
        ::shutdown(channel_->connection_.get(), SHUT_RDWR);
      } else if (waited >= timeout) {
        give_up(Code::kDeadlineExceeded, timeout);
      } else if (silent >= longest) {
        give_up(Code::kUnavailable, longest);
      } else if (!probe_) {
        probe_ = std::make_unique<Probe>(channel_->stub_, queue_);
      }
    }
  }

  Error no_answer(Code code, milliseconds waited) const {
    Error error = make_error(code, std::format("the daemon at {} did not answer for {}",
                                               channel_->socket_, format_duration(waited)));
    error.was_waited_out = true;
    return error;
  }

  void give_up(Code code, milliseconds waited) {
    given_up_ = no_answer(code, waited);
    context_.TryCancel();
  }

  bool read_bytes(grpc::ByteBuffer& bytes, milliseconds timeout) {
    stream_->Read(&bytes, this);
    has_read_all_ = !finish_step(timeout);
    return !has_read_all_;
  }

  Status collect_outcome() {
    if (outcome_) return *outcome_;
    // The status comes only after every response has been read.
    for (grpc::ByteBuffer unwanted; !has_read_all_;) read_bytes(unwanted, {});
    grpc::Status status;
    stream_->Finish(&status, this);
    finish_step();
    return outcome_.emplace(status.ok() ? Status() : error_in(status));
  }

  Failure ended_early() {
    const Status outcome = collect_outcome();
    if (outcome) return fail(Code::kInternal, "the daemon ended the call early");
    // The daemon is gone, unless it was only this call that we gave up on.
    if (is_lost_) channel_->is_broken_ = true;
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
                  channel_->socket_, method_);
    }
    is_lost_ = true;
    if (channel_->was_hung_up_)
      return Failure(no_answer(Code::kUnavailable, channel_->longest_silence_));
    return fail(Code::kUnavailable, "lost the daemon at {}: {}", channel_->socket_,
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

Result<std::shared_ptr<Channel>> Channel::connect(const Options& options) {
  auto connected = connect_unix(options.socket, patience_of(options));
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
