// Soft-RoCE may report several times that a queue pair has drained, where a real device does so
// once. UCX 1.22 then frees the pair twice, and crashes whenever a peer goes away. This stands
// between the two, and drops the repeats.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <mutex>
#include <string>

namespace {

template <typename Function>
Function* from_verbs(const char* name) {
  // UCX has loaded it by now, but not where a plain look-up would find it.
  return reinterpret_cast<Function*>(::dlsym(::dlopen("libibverbs.so.1", RTLD_NOW), name));
}

bool is_repeat(ibv_context* context, const ibv_async_event& event) {
  constexpr std::size_t kRemembered = 4096;
  static std::mutex mutex;
  static std::deque<std::pair<ibv_context*, std::uint32_t>> drained;
  // Only Soft-RoCE has this file. It does not use a number again for a long time, as others may.
  if (event.event_type != IBV_EVENT_QP_LAST_WQE_REACHED ||
      ::access((std::string(context->device->ibdev_path) + "/parent").c_str(), F_OK) != 0) {
    return false;
  }
  const std::pair pair(context, event.element.qp->qp_num);
  const std::scoped_lock lock(mutex);
  if (std::ranges::contains(drained, pair)) return true;
  if (drained.size() == kRemembered) drained.pop_front();
  drained.push_back(pair);
  return false;
}

}  // namespace

extern "C" int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  static auto* const get = from_verbs<decltype(ibv_get_async_event)>("ibv_get_async_event");
  static auto* const acknowledge = from_verbs<decltype(ibv_ack_async_event)>("ibv_ack_async_event");
  const int result = get(context, event);
  if (result != 0 || !is_repeat(context, *event)) return result;
  acknowledge(event);
  errno = EAGAIN;
  return -1;
}
