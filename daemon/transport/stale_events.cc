// UCX's background thread finds an event's handler by descriptor number. If a socket is closed
// after its event was taken, and the listener accepts another under that number, the new one gets
// the event. UCX 1.22 mistakes a "writable" there for a finished handshake, and then calls an unset
// callback. This stands between its libraries, and drops a "writable" that was not asked for.
#include <dlfcn.h>
#include <ucs/async/async_fwd.h>

#include <mutex>
#include <unordered_set>

namespace {

class WaitingWriters {
 public:
  void record(int socket, ucs_event_set_types_t wanted) {
    const std::scoped_lock lock(mutex_);
    if ((wanted & UCS_EVENT_SET_EVWRITE) != 0) {
      sockets_.insert(socket);
    } else {
      sockets_.erase(socket);
    }
  }

  bool contains(int socket) {
    const std::scoped_lock lock(mutex_);
    return sockets_.contains(socket);
  }

 private:
  std::mutex mutex_;
  std::unordered_set<int> sockets_;
};

WaitingWriters& waiting_writers() {
  static WaitingWriters writers;
  return writers;
}

template <typename Pointer>
Pointer from_ucx(const char* name) {
  return reinterpret_cast<Pointer>(::dlsym(RTLD_NEXT, name));
}

ucs_async_event_cb_t handshake_handler() {
  static const auto handler = from_ucx<ucs_async_event_cb_t>("uct_tcp_sa_data_handler");
  return handler;
}

void handle_wanted_events(int socket, ucs_event_set_types_t events, void* endpoint) {
  if (!waiting_writers().contains(socket)) events &= ~UCS_EVENT_SET_EVWRITE;
  if (events != 0) handshake_handler()(socket, events, endpoint);
}

}  // namespace

ucs_status_t ucs_async_set_event_handler(ucs_async_mode_t mode, int event_fd,
                                         ucs_event_set_types_t events, ucs_async_event_cb_t cb,
                                         void* arg, ucs_async_context_t* async) {
  static const auto set =
      from_ucx<decltype(&ucs_async_set_event_handler)>("ucs_async_set_event_handler");
  waiting_writers().record(event_fd, events);
  return set(mode, event_fd, events, cb == handshake_handler() ? handle_wanted_events : cb, arg,
             async);
}

ucs_status_t ucs_async_modify_handler(int fd, ucs_event_set_types_t events) {
  static const auto modify =
      from_ucx<decltype(&ucs_async_modify_handler)>("ucs_async_modify_handler");
  waiting_writers().record(fd, events);
  return modify(fd, events);
}
