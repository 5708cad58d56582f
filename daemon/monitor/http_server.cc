#include "daemon/monitor/http_server.h"

#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <list>
#include "daemon/loop/sockets.h"

namespace shuffled::monitor {
namespace {

namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

// Past this the oldest is dropped, so that idle connections cannot keep a probe out.
constexpr std::size_t kMostConnections = 64;
constexpr std::chrono::seconds kLongestExchange{15};
// Proxies add large cookies.
constexpr std::size_t kLongestHeader = 64 * kKiB;

http::response<http::string_body> message_for(Response response, bool has_body) {
  http::response<http::string_body> message;
  message.result(response.status);
  message.keep_alive(false);
  message.set(http::field::allow, "GET, HEAD");
  message.set(http::field::cache_control, "no-store");
  message.set(http::field::content_type, response.content_type);
  message.set("Content-Security-Policy", response.content_security_policy);
  message.set("X-Content-Type-Options", "nosniff");
  message.content_length(response.body.size());
  if (has_body) message.body() = std::move(response.body);
  return message;
}

class BeastServer : public HttpServer {
 public:
  BeastServer() = default;
  BeastServer(const BeastServer&) = delete;
  BeastServer& operator=(const BeastServer&) = delete;
  ~BeastServer() override { loop_.run_and_wait(stop()); }

  Status listen(const tcp::endpoint& address) {
    try {
      acceptor_ = tcp::acceptor(loop_.context(), address);
      port_ = acceptor_.local_endpoint().port();
      return {};
    } catch (const boost::system::system_error& failure) {
      return fail(Code::kFailedPrecondition, "{}", failure.code().message());
    }
  }

  std::uint16_t port() const override { return port_; }

  void serve(Handler handler) override {
    handler_ = std::move(handler);
    is_accepting_ = true;
    loop_.spawn(accept_all());
  }

 private:
  using Connections = std::list<tcp::socket>;

  Task<> accept_all() {
    while (acceptor_.is_open()) {
      tcp::socket socket(loop_.context());
      const error_code error = co_await Outcome(acceptor_.async_accept(socket));
      if (!acceptor_.is_open()) break;
      if (error) {
        // Most likely there is no descriptor left.
        co_await Signal(loop_).wait_until(Clock::now() + std::chrono::milliseconds(100));
        continue;
      }
      if (connections_.size() >= kMostConnections) {
        const auto oldest = std::ranges::find_if(connections_, &tcp::socket::is_open);
        if (oldest != connections_.end()) close(*oldest);
      }
      if (connections_.size() >= 2 * kMostConnections) continue;
      loop_.spawn(exchange(connections_.insert(connections_.end(), std::move(socket))));
    }
    is_accepting_ = false;
    changed_.notify_all();
  }

  Task<> exchange(Connections::iterator connection) {
    const Loop::Alarm limit =
        loop_.set_alarm(Clock::now() + kLongestExchange, [connection] { close(*connection); });
    co_await answer(*connection);
    connections_.erase(connection);
    changed_.notify_all();
  }

  Task<> answer(tcp::socket& socket) {
    boost::beast::flat_buffer buffer;
    http::request_parser<http::empty_body> parser;
    parser.header_limit(kLongestHeader);
    error_code error =
        co_await Outcome(http::async_read_header(socket, buffer, parser, asio::deferred));
    if (!socket.is_open() || error == http::error::end_of_stream) co_return;
    const http::verb method = parser.get().method();
    Response response;
    if (error) {
      response = {error == http::error::header_limit ? 431U : 400U, error.message() + "\n"};
    } else if (method != http::verb::get && method != http::verb::head) {
      response = {405, "this server is read-only\n"};
    } else {
      const std::string_view target = parser.get().target();
      response = co_await handler_(loop_, std::string(target.substr(0, target.find('?'))));
    }
    auto message = message_for(std::move(response), method != http::verb::head);
    co_await Outcome(http::async_write(socket, message, asio::deferred));
    // Closing with bytes unread would reset the connection, and the answer with it.
    socket.shutdown(tcp::socket::shutdown_send, error);
    for (std::array<char, 4 * kKiB> unwanted{}; !error;) {
      error = co_await Outcome(socket.async_read_some(asio::buffer(unwanted)));
    }
  }

  Task<> stop() {
    close(acceptor_);
    for (tcp::socket& socket : connections_) close(socket);
    while (is_accepting_ || !connections_.empty()) co_await changed_.wait();
  }

  static void close(auto& socket) {
    error_code ignored;
    socket.close(ignored);
  }

  Loop loop_{"http"};
  tcp::acceptor acceptor_{loop_.context()};
  std::uint16_t port_ = 0;
  Handler handler_;
  bool is_accepting_ = false;
  // The oldest is first.
  Connections connections_;
  Signal changed_{loop_};
};

}  // namespace

Result<std::unique_ptr<HttpServer>> HttpServer::listen(const HostPort& address) {
  auto server = std::make_unique<BeastServer>();
  SHUFFLED_TRY(server->listen({asio::ip::make_address(address.host), address.port}));
  return server;
}

}  // namespace shuffled::monitor
