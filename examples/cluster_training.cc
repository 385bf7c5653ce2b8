// Fits a line with a parameter task, two workers and a remote reader.
//
//   for port in 10000 10001 10002 10003; do build/muster worker --port=$port & done
//   build/examples/example_cluster_training localhost:{10000,10001,10002,10003}
//
// Without addresses, four devices of this process take their places.

#include <cmath>
#include <cstdio>
#include <future>

#include "muster/base/status.h"
#include "muster/builder/builder.h"
#include "muster/cluster/session.h"

using muster::DeviceScope;
using muster::DType;
using muster::Expr;
using muster::SequenceIterator;
using muster::cluster::Session;

struct Devices {
  std::string parameters;
  std::string workers[2];
  std::string reader;
};

// Batches of points on the line y = 3x - 1.
Expr Points() {
  const Expr points = Map(muster::Count(0, 4000), [](const Expr& n) {
    const Expr x = Sin(Cast(n, DType::kFloat32));
    return muster::Tuple({{"x", x}, {"y", 3 * x - 1}});
  });
  return Batch(points, 10);
}

void Describe(const Devices& devices, muster::GraphBuilder& graph) {
  const DeviceScope on_parameters(devices.parameters);
  const muster::Type line_type = muster::Type::Parse("<slope=float32,offset=float32>").value();
  const auto line = muster::Variable::Shared("line", line_type);
  graph.Target("initialize", [&] { line.Assign(Zeros(line_type)); });
  graph.Fetch("line", line.Read());

  const Expr handle =
      muster::OnDevice(devices.reader, [] { return SequenceIterator::OneShot(Points).Handle(); });
  const auto read = [](const Expr& text) {
    return SequenceIterator::FromHandle(text, Points().type().element()).Next();
  };

  for (int worker = 0; worker < 2; ++worker) {
    const DeviceScope on_worker(devices.workers[worker]);
    graph.Target(muster::Concat("step", worker), [&] {
      const Expr batch = RemoteCall(muster::Constant(devices.reader), handle, read);
      const Expr now = line.Read();
      const Expr loss = Mean(Square(now["slope"] * batch["x"] + now["offset"] - batch["y"]));
      line.AssignAdd(-0.1 * Gradient(loss, now));
    });
  }
}

// Takes steps until the reader has no more.
absl::Status Train(Session& session, const std::string& step) {
  absl::Status status;
  while (status.ok()) status = session.Run({}, {}, {step}).status();
  return absl::IsOutOfRange(status) ? absl::OkStatus() : status;
}

absl::StatusOr<std::unique_ptr<Session>> Open(const std::vector<std::string>& addresses) {
  const Devices devices = addresses.empty() ? Devices{"/cpu:0", {"/cpu:1", "/cpu:2"}, "/cpu:3"}
                                            : Devices{"/job:ps/task:0",
                                                      {"/job:worker/task:0", "/job:worker/task:1"},
                                                      "/job:reader/task:0"};
  MUSTER_ASSIGN_OR_RETURN(const muster::Graph graph,
                          muster::BuildGraph([&](auto& builder) { Describe(devices, builder); }));
  if (addresses.empty()) return Session::InProcess(graph, {}, {.cpu_devices = 4});
  if (addresses.size() != 4) return muster::InvalidArgument("expected four addresses, or none");
  muster::cluster::SessionOptions options;
  options.cluster.jobs = {{"ps", {{0, addresses[0]}}},
                          {"worker", {{0, addresses[1]}, {1, addresses[2]}}},
                          {"reader", {{0, addresses[3]}}}};
  return Session::Connect(addresses[0], graph, options);
}

absl::Status Fit(const std::vector<std::string>& addresses) {
  MUSTER_ASSIGN_OR_RETURN(const std::unique_ptr<Session> session, Open(addresses));
  MUSTER_RETURN_IF_ERROR(session->Run({}, {}, {"initialize"}).status());
  auto other = std::async(std::launch::async, Train, std::ref(*session), "step1");
  MUSTER_RETURN_IF_ERROR(Train(*session, "step0"));
  MUSTER_RETURN_IF_ERROR(other.get());

  MUSTER_ASSIGN_OR_RETURN(const auto line, session->Run({}, {"line/slope", "line/offset"}));
  const float slope = line[0].scalar<float>();
  const float offset = line[1].scalar<float>();
  std::printf("y = %.3fx %+.3f\n", slope, offset);
  const bool fits = std::abs(slope - 3) < 0.01F && std::abs(offset + 1) < 0.01F;
  return fits ? absl::OkStatus() : absl::InternalError("the line does not fit");
}

int main(int argc, char** argv) {
  const absl::Status status = Fit({argv + 1, argv + argc});
  if (!status.ok()) std::puts(status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
