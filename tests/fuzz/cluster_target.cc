// Plays calls on the services of cluster sessions. A request there can name any address, and a
// worker may always dial loopback, so this one is given a dialler that refuses.
#include "absl/time/clock.h"
#include "muster/builder/builder.h"
#include "muster/cluster/internal/frame_codec.h"
#include "muster/cluster/internal/services.h"
#include "muster/cluster/master/master_codec.h"
#include "muster/kernels/support/variants.h"
#include "tests/fuzz/scripted_calls.h"
#include "tests/fuzz/targets.h"

namespace muster::testing {
namespace {

namespace inner = cluster::internal;
using inner::Frame;
using inner::Link;
using internal::Writer;

// NOLINTBEGIN(performance-unnecessary-value-param): the signature is Link::Dial's.
absl::StatusOr<std::shared_ptr<Link>> RefuseToDial(internal::ConnectOptions options,
                                                   inner::Hello /*hello*/,
                                                   Link::Handlers /*handlers*/) {
  return Error(absl::StatusCode::kUnavailable, "the fuzzer does not dial ", options.address);
}
// NOLINTEND(performance-unnecessary-value-param)

// A worker of its own for each input.
struct Services {
  std::shared_ptr<inner::MasterTable> masters = std::make_shared<inner::MasterTable>(
      inner::Host::Create({.devices = {.cpu_devices = 2, .seed = 1}, .max_sessions = 4},
                          RefuseToDial)
          .value());
  Switchboard board{{MakeMasterService(masters), MakeClusterService(masters)}};
};

// Work that a cancelled call started may yet add a session.
bool ComesToRest(inner::MasterTable& masters) {
  const absl::Time deadline = absl::Now() + absl::Minutes(2);
  for (absl::Duration pause = absl::Microseconds(50); absl::Now() < deadline; pause *= 1.5) {
    masters.CloseAll();
    if (masters.host()->usage() == cluster::Usage()) return true;
    absl::SleepFor(pause);
  }
  return false;
}

// A link ends in UNAVAILABLE whatever it carried, and reports its failures in frames.
absl::Status FailureOf(const PlayedCall& call) {
  if (!call.method.ends_with("/Link")) return call.status;
  absl::Status failure = absl::IsUnavailable(call.status) ? absl::OkStatus() : call.status;
  inner::FrameDecoder decoder;
  for (const std::string& reply : call.replies) {
    const absl::StatusOr<std::optional<Frame>> frame = decoder.Add({{reply}, reply.size()});
    failure.Update(frame.status());
    if (!frame.ok() || !*frame) continue;
    if (const auto* answer = std::get_if<inner::Answer>(&(*frame)->body))
      failure.Update(answer->failure);
    if (const auto* data = std::get_if<inner::Data>(&(*frame)->body)) failure.Update(data->failure);
  }
  return failure;
}

absl::Status PlayCalls(std::string_view input, absl::Duration patience) {
  const Services services;
  absl::Status first_failure;
  for (const PlayedCall& call : services.board.Play(input, patience)) {
    first_failure.Update(Annotate(FailureOf(call), call.method));
  }
  Expect(ComesToRest(*services.masters), "a worker keeps nothing of the sessions that have ended");
  return first_failure;
}

// "total" reads a variable and a queue of one device from a loop on another, and "called" is a
// remote call.
Graph GraphOnTwoDevices() {
  return BuildGraph([](GraphBuilder& g) {
           const Type type = Type::Tensor(DType::kFloat32);
           const DeviceScope on_one("/cpu:1");
           const Variable step = Variable::Shared("step", type);
           const Queue queue = Queue::Shared("queue", type, 4);
           g.Target("set", [&] {
             step.Assign(2);
             queue.Enqueue(step.Read());
           });
           const DeviceScope on_zero("/cpu:0");
           const Expr x = g.Feed("x", type);
           g.Fetch("total", While(
                                x, [](const Expr& sum) { return sum < 5; },
                                [&](const Expr& sum) { return sum + step.Read(); }));
           g.Fetch("next", queue.Dequeue());
           g.Fetch("called", RemoteCall(Constant(std::string("/cpu:1")), x,
                                        [](const Expr& y) { return y * y; }));
         })
      .value();
}

std::string Create(const Graph& graph, const cluster::SessionOptions& options) {
  const inner::CreateRequest request{graph, options, "grpc://localhost:1"};
  return internal::EncodeFlat([&](Writer& out) { WriteCreate(out, request); }).value();
}

std::string Run(inner::StepRequest step) {
  const inner::RunRequest request{SessionId(0), std::move(step)};
  return internal::EncodeFlat([&](Writer& out) { WriteRun(out, request); }).value();
}

std::vector<std::string> MasterSeeds(const Switchboard& board) {
  const std::string session = Bytes(1, SessionId(0));
  const Tensor one = Tensor::Scalar(1.0F);
  const std::string create =
      board.Call("/CreateSession",
                 Create(GraphOnTwoDevices(), {.cluster = {{{"a", {{0, "localhost:1"}}}}},
                                              .device_filters = {"/job:a"}})) +
      board.Call("/RunStep", Run({.targets = {"set"}}));
  const Graph addition(
      {{.name = "y",
        .op = "Neg",
        .inputs = {"x"},
        .attrs = {{"T", DType::kFloat32}, {"_class", std::vector<std::string>{"loc:@x"}}}}});
  const auto encode = [](auto write, const auto& what) {
    return internal::EncodeFlat([&](Writer& out) { write(out, what); }).value();
  };
  const std::string steps =
      board.Call("/RunStep", Run({{{"x", one}}, {"total", "next", "called"}}) + Number(8, 1)) +
      board.Call("/ExtendSession", session + Bytes(2, encode(internal::WriteGraph, addition))) +
      board.Call(
          "/RunStep",
          Run({{{"x", one}}, {"y", "total"}, {}, {.traced = true, .timeout = absl::Hours(1)}})) +
      board.Call("/ListDevices", session) + board.Call("/CloseSession", session);

  // The session's second program is the callable.
  const std::string callable = session + Number(2, 2);
  const std::string connection = Bytes(5, Bytes(1, "x") + Bytes(2, "next"));
  const std::string callables =
      board.Call("/MakeCallable", session + Bytes(2, Bytes(1, "x") + Bytes(2, "next") +
                                                         Bytes(2, "total") + connection)) +
      board.Call("/RunCallable",
                 callable + Bytes(3, encode(internal::WriteTensorProto, one)) + Number(4, 7)) +
      board.Call("/ReleaseCallable", callable) +
      board.Call("/Reset", Bytes(1, "") + Bytes(2, "/job:localhost"));

  const std::string set_up = board.Call(
      "/PartialRunSetup", session + Bytes(2, "x") + Bytes(3, "next") + Bytes(3, "total"));
  const std::string partial_runs =
      set_up + board.Call("/RunStep", Run({.fetches = {"next"}, .partial_run = "1"})) +
      board.Call("/RunStep",
                 Run({.feeds = {{"x", one}}, .fetches = {"total"}, .partial_run = "1"})) +
      set_up + board.Call("/GetUsage", "") +
      board.Call("/AbandonPartialRun", session + Bytes(2, "2"));
  return {create + steps, create + callables, create + partial_runs,
          board.Call("/ListDevices", "")};
}

// A frame with no large tensor is one message.
std::string Encoded(Frame::Body body, uint64_t request = 0) {
  return internal::Flatten(inner::EncodeFrame({std::move(body), request}).value().back());
}

// Makes the worker member 1 of a session, and gives it a part that passes wire 1 on to `reader` as
// wire 2.
std::string JoinAsTask(const Switchboard& board, const std::string& third_address, int reader) {
  const inner::Hello hello{
      "session", 0, 1, {{"a", 0, "localhost:1"}, {"a", 1, "localhost:2"}, {"b", 0, third_address}}};
  const inner::Segment segment{
      .device = 1,
      .graph = Graph({{.name = "out", .op = "Identity", .inputs = {"in"}}}),
      .cut = {{"in"}, {"out"}},
      .inputs = {1},
      .outputs = {{2, {reader}, true}}};
  return board.Call("/Link", Encoded(hello)) + InSameCall(Encoded(inner::Census{{1, 2, 1}}, 1)) +
         AfterReply(Encoded(inner::Registration{1, {{segment}, true, true}}, 2));
}

std::string Step(uint64_t step, Tensor tensor) {
  return AfterReply(Encoded(inner::Data{.id = {step, 1}, .wires = {{1, std::move(tensor)}}}));
}

std::string TaskSeed(const Switchboard& board) {
  const Tensor numbers = Tensor::Vector({1.0F, 2.0F});
  const auto list = std::make_shared<internal::TensorList>();
  list->dtype = DType::kFloat32;
  list->items = {numbers, Tensor()};
  const Tensor handle =
      Tensor::Resource(std::make_shared<inner::ForeignHandle>(DeviceName::Cpu("b", 0, 0), 1));
  const Graph function(
      {{.name = "list", .op = "_Arg", .attrs = {{"index", 0}}},
       {.name = "length", .op = "TensorListLength", .inputs = {"list"}},
       {.name = "result", .op = "_Retval", .inputs = {"length"}, .attrs = {{"index", 0}}}});
  const std::string value = internal::Flatten(internal::Ship(numbers).value().messages[0]);
  const std::string chunk = Bytes(2, Number(1, value.size()) + Bytes(2, value));
  const std::string chunked_step =
      Bytes(7, Number(1, 4) + Number(2, 1) + Bytes(4, Number(1, 1) + Bytes(2, Number(2, 1))));
  return JoinAsTask(board, "localhost:3", 0) + Step(1, numbers) +
         Step(2, internal::MakeOptional(std::vector{numbers})) + Step(3, handle) +
         AfterReply(chunk) + InSameCall(chunked_step) +
         AfterReply(Encoded(inner::FunctionCall{0, {1, 2}, function, {Tensor::Variant(list)}}, 3)) +
         AfterReply(Encoded(inner::CancelRequest{3})) + InSameCall(Encoded(inner::AbortStep{5})) +
         InSameCall(Encoded(inner::ForgetProgram{1})) +
         InSameCall(Encoded(inner::ResetState{{""}}, 4)) +
         AfterReply(Encoded(inner::LinkLost{2, absl::UnavailableError("gone")})) +
         InSameCall(Encoded(inner::Answer{.results = {numbers}}, 1)) +
         InSameCall(Encoded(inner::Goodbye(), 5));
}

}  // namespace

std::vector<std::string> ClusterSeeds() {
  const Services services;
  std::vector<std::string> seeds = MasterSeeds(services.board);
  seeds.push_back(TaskSeed(services.board));
  return seeds;
}

std::vector<std::string> ClusterInputsThatName(const std::string& peer) {
  const Services services;
  const cluster::ClusterSpec cluster{{{"a", {{0, "localhost:1"}, {1, peer}}}}};
  return {services.board.Call("/CreateSession", Create(Graph(), {.cluster = cluster})),
          JoinAsTask(services.board, peer, 2) + Step(1, Tensor::Scalar(1)) + AfterReply("")};
}

std::string ClusterInputWithDevices(int tasks, int cpus) {
  const Services services;
  inner::Census census{std::vector<int64_t>(tasks, cpus)};
  census.cpus[1] = 2;
  return services.board.Call(
             "/Link", Encoded(inner::Hello{"session", 0, 1, std::vector<inner::Member>(tasks)})) +
         InSameCall(Encoded(census, 1));
}

FuzzTarget ClusterTarget() { return {"cluster", PlayCalls}; }

}  // namespace muster::testing
