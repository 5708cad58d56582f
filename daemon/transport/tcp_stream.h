// A TCP connection on which TLS records and plain bytes take turns.
#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <memory>
#include <optional>

#include "daemon/loop/sockets.h"
#include "daemon/transport/buffer.h"
#include "daemon/transport/credentials.h"

namespace shuffled {

// It belongs to its socket's loop, and has at most one read and one write at a time.
class TcpStream {
 public:
  TcpStream(const Credentials& credentials, asio::ip::tcp::socket socket,
            std::optional<asio::ip::tcp::endpoint> dial)
      : credentials_(credentials),
        session_(credentials.new_session(dial.has_value())),
        socket_(std::move(socket)),
        dial_(std::move(dial)) {}

  // Connects if need be, and has both sides prove themselves.
  Task<Status> open();
  Task<Status> read_encrypted(MutableBytes into);
  Task<Status> write_encrypted(Bytes bytes);
  Task<Status> read_plain(MutableBytes into);
  Task<Status> write_plain(const Buffer& bulk);
  // After a refusal. Closing with bytes unread would reset the connection, and lose the alert.
  Task<> linger();
  // Only the first reason counts.
  void close(const Error& reason);

  const Status& state() const { return state_; }
  std::string accepted_at() const;
  std::uint64_t bytes_moved();

 private:
  template <typename Step>
  Task<Status> drive(Step step);
  template <typename Call>
  Task<Status> repeat(std::size_t size, bool is_read, Call call);
  Task<Status> write_copy(Bytes bytes, bool has_more);
  Task<> wait(bool is_read, std::size_t bytes);
  int descriptor() { return socket_.native_handle(); }

  const Credentials& credentials_;
  std::shared_ptr<ssl_st> session_;
  asio::ip::tcp::socket socket_;
  std::optional<asio::ip::tcp::endpoint> dial_;
  Status state_;
  int low_water_mark_ = 1;
};

}  // namespace shuffled
