#pragma once

#include <boost/asio/awaitable.hpp>
#include <chrono>

namespace shuffled {

namespace asio = boost::asio;

template <typename T = void>
using Task = asio::awaitable<T>;

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

}  // namespace shuffled
