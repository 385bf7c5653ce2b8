// /device:GPU:0 in cluster sessions.
#include "muster/builder/builder.h"
#include "muster/cluster/worker.h"
#include "tests/gpu/offload/test_device.h"

namespace muster::testing {
namespace {

using cluster::Session;

constexpr char kCpu[] = "/job:worker/replica:0/task:0/device:CPU:0";
constexpr char kGpu[] = "/job:worker/replica:0/task:1/device:GPU:0";

// Two workers, of which the second has a GPU.
class Cluster {
 public:
  explicit Cluster(const GpuOptions& options = {})
      : first_(Must(cluster::StartWorker({}, {.address = "localhost:0"}))),
        second_(
            Must(cluster::StartWorker({.devices = {.engine = {.device = OpenTestDevice(options)}}},
                                      {.address = "localhost:0"}))) {}

  std::unique_ptr<Session> Connect(const std::function<void(GraphBuilder&)>& write) const {
    cluster::SessionOptions options;
    options.cluster.jobs["worker"] = {{0, first_->address()}, {1, second_->address()}};
    return Must(Session::Connect(first_->address(), Must(BuildGraph(write)), options));
  }

 private:
  std::unique_ptr<Server> first_;
  std::unique_ptr<Server> second_;
};

Tensor Text(std::string text) { return Tensor::Scalar(std::move(text)); }

TEST_CASE("Ops and variables that are placed on a GPU run there") {
  const Cluster workers;
  const auto session = workers.Connect([](GraphBuilder& g) {
    const Expr x = g.Feed("x", "float32[2]");
    const DeviceScope scope("/device:GPU:0");
    const Variable total = Variable::Shared("total", x.type());
    g.Target("start", [&] { total.Assign(x); });
    g.Target("add", [&] { total.AssignAdd(x * x); });
    g.Fetch("total", total.Read());
    g.Fetch("twice", x + x);
  });
  CHECK_THAT(Must(session->ListDevices()), Catch::VectorContains(std::string(kGpu)));
  const cluster::Feeds feeds = {{"x", Tensor::Vector({2.F, 3.F})}};
  Must(session->Run(feeds, {}, {"start"}));
  Must(session->Run(feeds, {}, {"add"}));
  Must(session->Run(feeds, {}, {"add"}));
  CHECK(Must(session->Run({}, {"total"})).at(0) == Tensor::Vector({10.F, 21.F}));

  std::vector<cluster::NodeTrace> trace;
  CHECK(Must(session->Run(feeds, {"twice"}, {}, {.trace = &trace})).at(0) ==
        Tensor::Vector({4.F, 6.F}));
  CHECK(std::ranges::count(trace, kGpu, &cluster::NodeTrace::device) > 0);
}

TEST_CASE("A session's GPU holds its tensors within its budget, and its CPUs hold none there") {
  const Cluster workers({.memory_budget = 1024});
  const auto session = workers.Connect([](GraphBuilder& g) {
    const Expr x = g.Feed("x", "float32[?]");
    g.Fetch("gpu", OnDevice(kGpu, [&] { return x + x; }));
    g.Fetch("cpu", OnDevice("/task:1/cpu:0", [&] { return x * x; }));
  });
  const cluster::Feeds feeds = {{"x", Wave({100'000}, 1)}};
  CHECK(session->Run(feeds, {"cpu"}).ok());
  CHECK_ERROR(session->Run({{"x", Wave({1000}, 1)}}, {"gpu"}), kResourceExhausted,
              "budget is 1024");
}

TEST_CASE("An op on numbers that a session's GPU lacks is an error, unless the CPU is allowed") {
  const auto determinant = [](const GpuOptions& options) {
    const auto write = [](GraphBuilder& g) {
      const Expr x = g.Feed("x", "float32[1,1]");
      const DeviceScope scope(kGpu);
      g.Fetch("y", RawOp("MatrixDeterminant", {x}, {}, Type::Tensor(DType::kFloat32)));
    };
    const Cluster workers(options);
    return workers.Connect(write)->Run({{"x", Must(Tensor::Scalar(3.F).Reshaped({1, 1}))}}, {"y"});
  };
  CHECK_ERROR(determinant({}), kUnimplemented, "MatrixDeterminant");
  CHECK(Must(determinant({.allow_cpu = true})).at(0) == Tensor::Scalar(3.F));
}

TEST_CASE("Remote calls go from a GPU to a CPU and back, with strings and iterators' handles") {
  const Cluster workers;
  const Type number = Type::Tensor(DType::kFloat32);
  const auto session = workers.Connect([&](GraphBuilder& g) {
    const Expr x = g.Feed("x", number);
    const Expr word = g.Feed("word", "string");
    const auto twice = [](const Expr& y, const Expr& text) { return Tuple({y + y, text}); };
    g.Fetch("to_gpu", OnDevice(kCpu, [&] {
              return RemoteCall(Constant(Text(kGpu)), Tuple({x, word}), twice);
            }));
    const Expr handle = OnDevice(kCpu, [] {
      return SequenceIterator::OneShot([] { return Slices(Constant(Tensor::Vector({1.F, 2.F}))); })
          .Handle();
    });
    const DeviceScope scope(kGpu);
    const Expr cpu = Constant(Text(kCpu));
    const Expr called = RemoteCall(cpu, Tuple({x + x, word}), twice);
    g.Fetch("to_cpu", Tuple({called[0] + called[0], called[1]}));
    const Expr next = RemoteCall(cpu, handle, [&](const Expr& name) {
      return SequenceIterator::FromHandle(name, number).Next();
    });
    g.Fetch("next", next + next);
  });
  const cluster::Feeds feeds = {{"x", Tensor::Scalar(1.F)}, {"word", Text("hello")}};
  CHECK(Must(session->Run(feeds, {"to_gpu/0", "to_gpu/1", "to_cpu/0", "to_cpu/1"})) ==
        std::vector{Tensor::Scalar(2.F), Text("hello"), Tensor::Scalar(8.F), Text("hello")});
  CHECK(Must(session->Run({}, {"next"})).at(0) == Tensor::Scalar(2.F));
  CHECK(Must(session->Run({}, {"next"})).at(0) == Tensor::Scalar(4.F));
}

}  // namespace
}  // namespace muster::testing
