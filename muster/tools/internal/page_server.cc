#include "muster/tools/internal/page_server.h"

#include <chrono>
#include <deque>
#include <thread>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/support/acceptor.h"

namespace muster::internal {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;

constexpr size_t kMostConnections = 32;
constexpr std::chrono::seconds kLongestExchange(10);

// One request and its response, after which the connection is closed.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(asio::io_context& context, const PageServer::Page& page)
      : page_(page), socket_(context), deadline_(context, kLongestExchange) {}

  void Start(Socket connection) {
    const asio::generic::stream_protocol protocol(connection.OwnAddress().storage.ss_family, 0);
    socket_.assign(protocol, connection.descriptor());
    connection.Release();
    deadline_.async_wait([weak = weak_from_this()](error_code /*withdrawn*/) {
      if (const auto self = weak.lock()) self->Close();
    });
    // Beast's parser refuses a header of over 8 KiB, and this type of request refuses any body.
    http::async_read(socket_, buffer_, request_,
                     [self = shared_from_this()](error_code error, size_t /*bytes*/) {
                       if (!error) self->Respond();
                     });
  }

  void Close() { socket_ = asio::generic::stream_protocol::socket(socket_.get_executor()); }

 private:
  void Respond() {
    const std::string_view target(request_.target().data(), request_.target().size());
    const bool header_only = request_.method() == http::verb::head;
    if (target.substr(0, target.find('?')) != page_.path) {
      response_.result(http::status::not_found);
    } else if (request_.method() != http::verb::get && !header_only) {
      response_.result(http::status::method_not_allowed);
      response_.set(http::field::allow, "GET, HEAD");
    } else {
      response_.set(http::field::content_type, page_.content_type);
      response_.body() = page_.render();
    }
    response_.keep_alive(false);
    response_.prepare_payload();
    if (header_only) response_.body().clear();
    http::async_write(socket_, response_,
                      [self = shared_from_this()](error_code /*error*/, size_t /*bytes*/) {});
  }

  const PageServer::Page& page_;
  asio::generic::stream_protocol::socket socket_;
  asio::steady_timer deadline_;
  boost::beast::flat_buffer buffer_;
  http::request<http::empty_body> request_;
  http::response<http::string_body> response_;
};

class RunningPageServer final : public PageServer {
 public:
  explicit RunningPageServer(Page page) : page_(std::move(page)) {}

  ~RunningPageServer() override {
    acceptor_.reset();
    context_.stop();
    if (thread_.joinable()) thread_.join();
  }

  absl::Status Listen(const Address& address) {
    MUSTER_ASSIGN_OR_RETURN(auto sockets, ListeningSockets::Open(address));
    thread_ = StartThread([this] { Run(); });
    const auto take = [this](Socket connection) {
      asio::post(context_, [this, connection = std::move(connection)]() mutable {
        Serve(std::move(connection));
      });
      return absl::OkStatus();
    };
    MUSTER_ASSIGN_OR_RETURN(acceptor_,
                            Acceptor::Start(std::move(sockets), Acceptor::Role::kMonitoring, take));
    return absl::OkStatus();
  }

  Address address() const override { return acceptor_->address(); }

 private:
  void Run() {
    const auto keep_running = asio::make_work_guard(context_);
    while (!context_.stopped()) {
      try {
        context_.run();
      } catch (...) {
        LogWarning("cannot serve ", page_.path, ": ", StatusFromCurrentException().message());
      }
    }
  }

  void Serve(Socket connection) {
    std::erase_if(exchanges_, [](const auto& exchange) { return exchange.expired(); });
    if (exchanges_.size() == kMostConnections) {
      exchanges_.front().lock()->Close();
      exchanges_.pop_front();
    }
    const auto exchange = std::make_shared<Exchange>(context_, page_);
    exchanges_.push_back(exchange);
    exchange->Start(std::move(connection));
  }

  const Page page_;
  asio::io_context context_{1};
  // Makes Asio open its descriptors at the start, and not once the process may have run out.
  const asio::steady_timer first_timer_{context_};
  std::deque<std::weak_ptr<Exchange>> exchanges_;  // Oldest first.
  std::thread thread_;
  std::unique_ptr<Acceptor> acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<PageServer>> PageServer::Start(const Address& address,
                                                              Page page) try {
  // Three for Asio, two listening sockets, the acceptor's own, and a connection.
  constexpr int kDescriptors = 7;
  MUSTER_RETURN_IF_ERROR(CheckFreeDescriptors(kDescriptors));
  auto server = std::make_unique<RunningPageServer>(std::move(page));
  MUSTER_RETURN_IF_ERROR(server->Listen(address));
  return server;
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal
