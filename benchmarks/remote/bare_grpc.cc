#include "bare_grpc.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdlib>

#include <bare.grpc.pb.h>

namespace muster::benchmarks {
namespace {

using bare::Bytes;

void Require(bool ok) {
  if (!ok) std::abort();
}

Bytes OfSize(size_t size) {
  Bytes message;
  message.mutable_data()->assign(size, 'x');
  return message;
}

class BareService final : public bare::Bare::Service {
  grpc::Status Echo(grpc::ServerContext* /*context*/,
                    grpc::ServerReaderWriter<Bytes, Bytes>* stream) override {
    for (Bytes message; stream->Read(&message);) stream->Write(message);
    return grpc::Status::OK;
  }
  grpc::Status Upload(grpc::ServerContext* /*context*/, grpc::ServerReader<Bytes>* stream,
                      Bytes* /*reply*/) override {
    for (Bytes message; stream->Read(&message);) continue;
    return grpc::Status::OK;
  }
  grpc::Status Download(grpc::ServerContext* /*context*/, const bare::Size* size,
                        grpc::ServerWriter<Bytes>* stream) override {
    const Bytes message = OfSize(1 << 20);
    for (int i = 0; i < size->mebibytes(); ++i) stream->Write(message);
    return grpc::Status::OK;
  }
};

struct EchoStream {
  explicit EchoStream(bare::Bare::Stub& stub) : stream(stub.Echo(&context)) {}
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<Bytes, Bytes>> stream;
};

}  // namespace

std::string StartBareServer() {
  static BareService service;
  int port = 0;
  static const auto server =
      grpc::ServerBuilder()
          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
          .RegisterService(&service)
          .BuildAndStart();
  return "127.0.0.1:" + std::to_string(port);
}

BareClient::BareClient(const std::string& address) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::shared_ptr stub = bare::Bare::NewStub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  const auto echo = std::make_shared<EchoStream>(*stub);
  send = [echo, message = OfSize(16)] { Require(echo->stream->Write(message)); };
  receive = [echo, message = Bytes()]() mutable { Require(echo->stream->Read(&message)); };
  upload = [stub](int mebibytes) {
    grpc::ClientContext context;
    Bytes reply;
    const Bytes message = OfSize(1 << 20);
    const auto stream = stub->Upload(&context, &reply);
    for (int i = 0; i < mebibytes; ++i) Require(stream->Write(message));
    Require(stream->WritesDone() && stream->Finish().ok());
  };
  download = [stub](int mebibytes) {
    grpc::ClientContext context;
    bare::Size size;
    size.set_mebibytes(mebibytes);
    const auto stream = stub->Download(&context, size);
    for (Bytes message; stream->Read(&message);) continue;
    Require(stream->Finish().ok());
  };
}

}  // namespace muster::benchmarks
