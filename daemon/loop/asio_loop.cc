// The part of Loop that needs a real thread and a real clock.
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "common/threads.h"
#include "daemon/loop/loop.h"

namespace shuffled {
namespace {

namespace asio = boost::asio;
using Work = asio::executor_work_guard<asio::io_context::executor_type>;

thread_local Loop* current_loop = nullptr;

struct Timer {
  asio::steady_timer timer;
  std::move_only_function<void()> function;
};

}  // namespace

struct Loop::Native {
  asio::io_context context{1};
  // Asio would otherwise open its descriptors at first use, and throw if none is left by then.
  asio::steady_timer opens_the_reactor{context};
  Work running{context.get_executor()};
  std::optional<Thread> thread;
};

Loop::Loop(const std::string& name, std::size_t index)
    : index_(index), native_(std::make_unique<Native>()) {
  native_->thread.emplace(name, [this] {
    current_loop = this;
    context().run();
  });
}

Loop::~Loop() {
  native_->running.reset();
  native_->thread.reset();
}

void Loop::post(std::move_only_function<void()> function) {
  asio::post(context(), std::move(function));
}

Loop::Alarm Loop::set_alarm(Deadline time, std::move_only_function<void()> function) {
  auto alarm = std::make_shared<Timer>(asio::steady_timer(context(), time), std::move(function));
  // A timer that has fired cannot be cancelled, so it is the owner that decides.
  alarm->timer.async_wait([weak = std::weak_ptr(alarm)](boost::system::error_code /*error*/) {
    if (const auto due = weak.lock()) due->function();
  });
  return alarm;
}

Loop* Loop::current() { return current_loop; }
Loop::Hold Loop::hold() { return std::make_shared<Work>(context().get_executor()); }
asio::io_context& Loop::context() { return native_->context; }

}  // namespace shuffled
