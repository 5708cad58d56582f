// Soft-RoCE does two things that no real device does, and UCX 1.22 crashes on each. This stands
// between the two.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <string>
#include <utility>
#include <vector>
#include "common/threads.h"

namespace {

template <typename Function>
Function* from_verbs(const char* name) {
  // UCX has loaded it by now, but not where a plain look-up would find it.
  return reinterpret_cast<Function*>(::dlsym(::dlopen("libibverbs.so.1", RTLD_NOW), name));
}

bool is_soft_roce(const ibv_context* context) {
  return ::access((std::string(context->device->ibdev_path) + "/parent").c_str(), F_OK) == 0;
}

// Soft-RoCE does not use a queue pair's number again for a long time, as others may.
class RecentPairs {
 public:
  // Returns whether it was there already.
  bool note(const ibv_context* context, std::uint32_t number, bool adds = true) {
    constexpr std::size_t kRemembered = 4096;
    const shuffled::Lock lock(mutex_);
    if (std::ranges::contains(pairs_, std::pair(context, number))) return true;
    if (adds) pairs_.emplace_back(context, number);
    if (pairs_.size() > kRemembered) pairs_.erase(pairs_.begin());
    return false;
  }

 private:
  shuffled::Mutex mutex_;
  std::vector<std::pair<const ibv_context*, std::uint32_t>> pairs_ SHUFFLED_GUARDED_BY(mutex_);
};

RecentPairs drained_pairs;
RecentPairs datagram_pairs;
std::atomic<decltype(ibv_context_ops::post_send)> real_post_send;
std::atomic<decltype(ibv_context_ops::poll_cq)> real_poll;

int post_send(ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** refused) {
  if (pair->qp_type == IBV_QPT_UD) datagram_pairs.note(pair->context, pair->qp_num);
  return real_post_send.load()(pair, request, refused);
}

// A datagram with no route breaks its queue pair, and is not merely lost. UCX would abort.
int poll(ibv_cq* queue, int room, ibv_wc* done) {
  const int count = real_poll.load()(queue, room, done);
  const auto is_fatal = [&](const ibv_wc& one) {
    return one.status != IBV_WC_SUCCESS && datagram_pairs.note(queue->context, one.qp_num, false);
  };
  return count <= 0 ? count : static_cast<int>(std::remove_if(done, done + count, is_fatal) - done);
}

}  // namespace

extern "C" ibv_context* ibv_open_device(ibv_device* device) {
  static auto* const open = from_verbs<decltype(ibv_open_device)>("ibv_open_device");
  ibv_context* context = open(device);
  if (context == nullptr || !is_soft_roce(context)) return context;
  real_post_send = std::exchange(context->ops.post_send, post_send);
  real_poll = std::exchange(context->ops.poll_cq, poll);
  return context;
}

// It may report several times that a queue pair has drained. UCX would free the pair twice.
extern "C" int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  static auto* const get = from_verbs<decltype(ibv_get_async_event)>("ibv_get_async_event");
  static auto* const acknowledge = from_verbs<decltype(ibv_ack_async_event)>("ibv_ack_async_event");
  const int result = get(context, event);
  if (result != 0 || event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED || !is_soft_roce(context) ||
      !drained_pairs.note(context, event->element.qp->qp_num)) {
    return result;
  }
  acknowledge(event);
  errno = EAGAIN;
  return -1;
}
