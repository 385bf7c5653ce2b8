// usage: policy_load muster|grpc ADDRESS FEATURES IN_FLIGHT SECONDS
//
// Calls a policy with one observation a call, and prints the calls a second. Each answer starts the
// next call. benchmarks/python_server.py uses it, because a Python client is slower than a server.

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "muster/serving/client.h"

namespace muster::benchmarks {
namespace {

// Starts one call, and calls its argument with the answer's error message, which is empty if it has
// none.
using Done = std::function<void(const std::string& error)>;
using StartCall = std::function<void(Done)>;

StartCall ToMuster(const std::string& address, const Tensor& observation) {
  const std::shared_ptr client = serving::Client::Connect(address).value();
  return [=](Done done) {
    client->CallAsync("act", {observation})
        .OnReady([done = std::move(done)](const absl::StatusOr<Value>& action) {
          done(action.ok() ? "" : action.status().ToString());
        });
  };
}

StartCall ToGrpc(const std::string& address, const Tensor& observation) {
  struct Rpc {
    grpc::ClientContext context;
    grpc::ByteBuffer request;
    grpc::ByteBuffer response;
  };
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto stub = std::make_shared<grpc::GenericStub>(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  const grpc::Slice bytes(observation.bytes(), observation.byte_size());
  return [=](Done done) {
    const auto rpc = std::make_shared<Rpc>();
    rpc->request = grpc::ByteBuffer(&bytes, 1);
    stub->UnaryCall(&rpc->context, "/Policy/Act", {}, &rpc->request, &rpc->response,
                    [rpc, done = std::move(done)](const grpc::Status& status) {
                      done(status.ok() ? "" : "gRPC: " + status.error_message());
                    });
  };
}

std::atomic<int64_t> answered = 0;

void KeepCalling(const StartCall& start) {
  start([&start](const std::string& error) {
    if (!error.empty()) {
      std::fprintf(stderr, "%s\n", error.c_str());
      std::_Exit(1);
    }
    ++answered;
    KeepCalling(start);
  });
}

[[noreturn]] void Measure(const StartCall& start, int in_flight, double seconds) {
  using Seconds = std::chrono::duration<double>;
  for (int i = 0; i < in_flight; ++i) KeepCalling(start);
  std::this_thread::sleep_for(Seconds(seconds / 4));  // To warm up.
  const int64_t before = answered;
  const auto began = std::chrono::steady_clock::now();
  std::this_thread::sleep_for(Seconds(seconds));
  const auto calls = static_cast<double>(answered - before);
  std::printf("%f\n", calls / Seconds(std::chrono::steady_clock::now() - began).count());
  std::fflush(stdout);
  std::_Exit(0);  // Calls are still in flight.
}

}  // namespace
}  // namespace muster::benchmarks

int main(int argc, char** argv) {
  using namespace muster::benchmarks;
  if (argc != 6) return 2;
  auto observation =
      muster::Tensor::Allocate(muster::DType::kFloat32, {std::stoi(argv[3])}).value();
  for (float& feature : observation.mutable_values<float>()) feature = 0.5F;
  const auto connect = std::string(argv[1]) == "muster" ? ToMuster : ToGrpc;
  Measure(connect(argv[2], observation), std::stoi(argv[4]), std::stod(argv[5]));
}
