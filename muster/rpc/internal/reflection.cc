// gRPC has a library for reflection, but linking it adds the service to every server of the
// process, and it describes only what is in the process's own descriptor pool.

#include "muster/rpc/internal/reflection.h"

#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include <google/protobuf/descriptor.pb.h>

#include "muster/proto/support/descriptors.h"
#include "muster/proto/support/reflection.fields.h"
#include "muster/serialization/support/codec.h"

namespace muster::internal {
namespace {

namespace protobuf = google::protobuf;
using Request = grpc_reflection_v1alpha::ServerReflectionRequest;
using Response = grpc_reflection_v1alpha::ServerReflectionResponse;

constexpr std::string_view kService = "grpc.reflection.v1alpha.ServerReflection";

// A health port serves reflection to anyone, so what a caller can make it hold is bounded.
constexpr int kMostStreams = 256;
constexpr size_t kMostRequestBytes = 4096;
constexpr size_t kMostUnreadAnswers = 256;

const protobuf::DescriptorPool& OwnPool() {
  static const auto* const pool = [] {
    auto* const made = new protobuf::DescriptorPool;
    protobuf::FileDescriptorSet set;
    set.ParseFromString(std::string(SerializedDescriptors()));
    for (const auto& file : set.file()) made->BuildFile(file);
    return made;
  }();
  return *pool;
}

void WriteError(Writer& out, const absl::Status& error) {
  out.Message(Response::kErrorResponseFieldNumber, [&] {
    out.Number(Response::Error::kErrorCodeFieldNumber, error.raw_code());
    out.Text(Response::Error::kErrorMessageFieldNumber, FromAbsl(error.message()));
  });
}

void WriteFileAndImports(Writer& out, const protobuf::FileDescriptor* file, std::string_view name) {
  if (file == nullptr) return WriteError(out, NotFound(Quote(name), " is not known"));
  out.Message(Response::kFileDescriptorResponseFieldNumber, [&] {
    std::vector<const protobuf::FileDescriptor*> files = {file};
    for (size_t next = 0; next < files.size(); ++next) {
      protobuf::FileDescriptorProto described;
      files[next]->CopyTo(&described);
      out.Text(Response::Files::kFileDescriptorProtoFieldNumber, described.SerializeAsString());
      for (int i = 0; i < files[next]->dependency_count(); ++i) {
        const protobuf::FileDescriptor* const imported = files[next]->dependency(i);
        if (std::ranges::count(files, imported) == 0) files.push_back(imported);
      }
    }
  });
}

void WriteServices(Writer& out, const std::vector<std::string>& services) {
  out.Message(Response::kListServicesResponseFieldNumber, [&] {
    for (const std::string& service : services) {
      out.Message(Response::Services::kServiceFieldNumber,
                  [&] { out.Text(Response::Services::Service::kNameFieldNumber, service); });
    }
  });
}

// None of the messages has an extension.
void WriteExtensionNumbers(Writer& out, const std::string& type) {
  if (OwnPool().FindMessageTypeByName(type) == nullptr) {
    return WriteError(out, NotFound(Quote(type), " is not known"));
  }
  out.Message(Response::kAllExtensionNumbersResponseFieldNumber,
              [&] { out.Text(Response::ExtensionNumbers::kBaseTypeNameFieldNumber, type); });
}

absl::StatusOr<Rope> Answer(const Received& request, const std::vector<std::string>& services) {
  int question = 0;
  std::string host;
  std::string name;
  Reader in(request.pieces);
  for (const int field : in.Fields()) {
    if (field == Request::kHostFieldNumber) host = in.Text();
    if (field < Request::kFileByFilenameFieldNumber || field > Request::kListServicesFieldNumber) {
      continue;
    }
    question = field;
    name = in.Text();
  }
  MUSTER_RETURN_IF_ERROR(in.status());
  return Encode([&](Writer& out) {
    out.TextUnlessEmpty(Response::kValidHostFieldNumber, host);
    out.Message(Response::kOriginalRequestFieldNumber, [&] {
      out.TextUnlessEmpty(Request::kHostFieldNumber, host);
      if (question != 0) out.Text(question, name);
    });
    switch (question) {
      case Request::kFileByFilenameFieldNumber:
        return WriteFileAndImports(out, OwnPool().FindFileByName(name), name);
      case Request::kFileContainingSymbolFieldNumber:
        return WriteFileAndImports(out, OwnPool().FindFileContainingSymbol(name), name);
      case Request::kFileContainingExtensionFieldNumber:
        return WriteError(out, NotFound("no message has an extension"));
      case Request::kAllExtensionNumbersOfTypeFieldNumber:
        return WriteExtensionNumbers(out, name);
      case Request::kListServicesFieldNumber:
        return WriteServices(out, services);
      default:
        return WriteError(out, Unimplemented("the request asks for nothing that is known"));
    }
  });
}

// What the streams of one port share.
struct Port {
  std::vector<std::string> services;
  std::atomic<int> streams = 0;
};

class ReflectionStream : public std::enable_shared_from_this<ReflectionStream> {
 public:
  ReflectionStream(std::shared_ptr<Port> port, std::shared_ptr<ServerCall> call)
      : port_(std::move(port)),
        call_(std::move(call)),
        has_room_(++port_->streams <= kMostStreams) {}
  ~ReflectionStream() { --port_->streams; }

  void ReadNext() {
    if (!has_room_) {
      return call_->End(
          ResourceExhausted("a port has at most ", kMostStreams, " reflection streams"));
    }
    call_->Read([self = shared_from_this()](const std::optional<Received>& request) {
      const absl::Status status = request ? self->Take(*request) : absl::OkStatus();
      request&& status.ok() ? self->ReadNext() : self->call_->End(status);
    });
  }

 private:
  absl::Status Take(const Received& request) {
    if (request.size > kMostRequestBytes || call_->backlog() >= kMostUnreadAnswers) {
      return ResourceExhausted("reflection takes requests of at most ", kMostRequestBytes,
                               " bytes, with at most ", kMostUnreadAnswers, " answers unread");
    }
    MUSTER_ASSIGN_OR_RETURN(Rope answer, Answer(request, port_->services));
    call_->Send({std::move(answer)}, std::nullopt);
    return absl::OkStatus();
  }

  const std::shared_ptr<Port> port_;
  const std::shared_ptr<ServerCall> call_;
  const bool has_room_;
};

}  // namespace

Service MakeReflectionService(const std::vector<Service>& services) {
  const auto port = std::make_shared<Port>();
  for (const Service& service : services) port->services.push_back(service.name);
  port->services.emplace_back(kService);
  const auto serve = [port](std::shared_ptr<ServerCall> call) {
    std::make_shared<ReflectionStream>(port, std::move(call))->ReadNext();
  };
  return {std::string(kService), {{"ServerReflectionInfo", serve}}};
}

}  // namespace muster::internal
