// Remote calls and remote iterators.
#include <future>

#include "muster/builder/builder.h"
#include "tests/cluster/workers.h"

namespace muster::testing {
namespace {

using cluster::Session;

const Type kFloat = Must(Type::Parse("float32"));
const Type kInt64 = Must(Type::Parse("int64"));
const Type kString = Must(Type::Parse("string"));

Tensor Text(std::string text) { return Tensor::Scalar(std::move(text)); }
Tensor Int(int64_t value) { return Tensor::Scalar(value); }

// Gives what `make` gives with its ops, and the state that it declares, on a device.
template <typename Make>
auto On(const std::string& device, Make make) {
  const DeviceScope scope(device);
  return make();
}

TEST_CASE("A remote call runs on the device that its target names when it is made") {
  Workers workers(3);
  const auto session = workers.Connect(Must(BuildGraph([](GraphBuilder& g) {
    // Each device has its own variable of this name.
    const auto mark = [] { return Variable::Shared("mark", kFloat); };
    for (int i = 0; i < 4; ++i) {
      const DeviceScope scope(Cpu(i / 2, i % 2));
      g.Target(Concat("mark", i), [&] { mark().Assign(10 * i); });
    }
    const Variable number = On(Task(2), [] { return Variable::Shared("number", kFloat); });
    const Variable word = On(Task(2), [] { return Variable::Shared("word", kString); });
    g.Target("set", [&] {
      number.Assign(3);
      word.Assign(Constant(Text("hello")));
    });
    const DeviceScope scope(Cpu(0));
    g.Fetch("result", RemoteCall(g.Feed("target", kString), Tuple({number.Read(), word.Read()}),
                                 [&](const Expr& x, const Expr& text) {
                                   return Tuple({x + mark().Read(), text});
                                 }));
  })));
  Must(session->Run({}, {}, {"set", "mark0", "mark1", "mark2", "mark3"}));
  const auto call = [&](const std::string& target) {
    return session->Run({{"target", Text(target)}}, {"result/0", "result/1"});
  };
  for (int i = 0; i < 8; ++i) {
    CHECK(Must(call(Cpu(i / 2 % 2, i % 2))) == Tensors{Float(3 + 10 * (i % 4)), Text("hello")});
  }
  CHECK(Must(call("/job:worker/task:1/cpu:1")).at(0) == Float(33));
  CHECK_ERROR(call(Cpu(2)), kFailedPrecondition, "mark");
  CHECK_ERROR(call(Cpu(1, 2)), kInvalidArgument, Cpu(2, 1));
  CHECK_ERROR(call("/gpu:0"), kInvalidArgument, Cpu(2, 1));
  workers[1].Kill();
  CHECK_ERROR(call(Cpu(1)), kUnavailable, "task /job:worker/replica:0/task:1 at");
}

TEST_CASE("A remote call stops with its step, and with its caller's task") {
  Workers workers(3);
  const auto session = workers.Connect(Must(BuildGraph([](GraphBuilder& g) {
    const DeviceScope scope(Task(1));
    g.Fetch("never", RemoteCall(Constant(Text(Cpu(2))),
                                [] { return Queue::Shared("empty", kFloat, 1).Dequeue(); }));
  })));
  const CancelSource cancel;
  auto step = std::async(std::launch::async, [&] {
    return session->Run({}, {"never"}, {}, {cancel.token()}).status();
  });
  CHECK(Eventually([&] { return workers[2].usage().calls == 1; }));
  const int killed = GENERATE(0, 1, 2);
  killed == 0 ? cancel.Cancel() : workers[killed].Kill();
  const absl::Status status = step.get();
  if (killed == 0) CHECK_ERROR(status, kCancelled);
  if (killed != 0)
    CHECK_ERROR(status, kUnavailable, Concat("task /job:worker/replica:0/task:", killed, " at"));
  if (killed != 2) CHECK(Eventually([&] { return workers[2].usage().calls == 0; }));
  if (killed != 1) CHECK(workers.ComeToSteps(0, {0, 1}));
}

Expr NextAt(const Expr& target, const Expr& handle) {
  return RemoteCall(target, handle,
                    [](const Expr& h) { return SequenceIterator::FromHandle(h, kInt64).Next(); });
}

// An iterator over 0 to 3 on task 1, which "local" reads there, and "remote" from task 0.
Graph Iterating(bool one_shot) {
  return Must(BuildGraph([&](GraphBuilder& g) {
    {
      const DeviceScope scope(Cpu(1));
      const SequenceIterator iterator =
          one_shot ? SequenceIterator::OneShot([] { return Count(int64_t{0}, int64_t{4}); })
                   : SequenceIterator::Shared("numbers", kInt64);
      g.Target("start", [&] {
        if (!one_shot) iterator.Initialize(Count(int64_t{0}, int64_t{4}));
      });
      g.Fetch("handle", iterator.Handle());
      g.Fetch("local", iterator.Next());
    }
    const DeviceScope scope(Cpu(0));
    g.Fetch("remote", NextAt(g.Feed("target", kString), g.Feed("given", kString)));
  }));
}

TEST_CASE("A remote call advances an iterator by its handle, on its device alone") {
  Workers workers(2);
  const bool one_shot = GENERATE(true, false);
  const auto session = workers.Connect(Iterating(one_shot));
  if (!one_shot) CHECK_ERROR(session->Run({}, {"local"}), kFailedPrecondition);
  Must(session->Run({}, {}, {"start"}));
  const Tensor handle = Must(session->Run({}, {"handle"})).at(0);
  const auto next = [](Session& caller, const std::string& target, const Tensor& given) {
    return caller.Run({{"target", Text(target)}, {"given", given}}, {"remote"});
  };
  CHECK(Must(next(*session, Cpu(1), handle)) == Tensors{Int(0)});
  CHECK(Must(session->Run({}, {"local"})) == Tensors{Int(1)});
  for (const std::string& other : {Cpu(0), Cpu(0, 1), Cpu(1, 1)}) {
    CHECK_ERROR(next(*session, other, handle), kInvalidArgument);
  }

  const auto isolated = workers.Connect(Iterating(one_shot));
  Must(isolated->Run({}, {}, {"start"}));
  CHECK(Must(isolated->Run({}, {"handle"})).at(0) != handle);
  CHECK_ERROR(next(*isolated, Cpu(1), handle), kInvalidArgument);
  std::string guess = handle.scalar<std::string>();
  guess.back() ^= 1;
  CHECK_ERROR(next(*session, Cpu(1), Text(guess)), kInvalidArgument);

  CHECK(Must(next(*session, Cpu(1), handle)) == Tensors{Int(2)});
  CHECK(Must(session->Run({}, {"local"})) == Tensors{Int(3)});
  CHECK_ERROR(next(*session, Cpu(1), handle), kOutOfRange);
  CHECK_ERROR(session->Run({}, {"local"}), kOutOfRange);
}

TEST_CASE("A sequence on one task streams from a reader on another") {
  Workers workers(3);
  const bool generated = GENERATE(true, false);
  const auto session = workers.Connect(Must(BuildGraph([&](GraphBuilder& g) {
    const Expr reader = Constant(Text(Cpu(1)));
    const auto source = [] { return SequenceIterator::Shared("source", kInt64); };
    const auto finished = [] { return Variable::Shared("finished", kFloat); };
    const auto open = [&] {
      return RemoteCall(reader, [&] {
        source().Initialize(Count(int64_t{0}, int64_t{3}));
        return source().Handle();
      });
    };
    g.Fetch("finished", On(Cpu(1), finished).IsInitialized());

    const DeviceScope scope(Task(2));
    const SequenceIterator stream = SequenceIterator::Shared("stream", kInt64);
    g.Target("start", [&] {
      if (generated) {
        const auto close = [&](const Expr& handle) {
          return RemoteCall(reader, handle, [&](const Expr& h) {
            finished().Assign(1);
            return h;
          });
        };
        stream.Initialize(Generate(open, [&](const Expr& h) { return NextAt(reader, h); }, close));
      } else {
        const Expr handle = open();
        stream.Initialize(Map(Count(int64_t{0}, int64_t{3}),
                              [&](const Expr& /*i*/) { return NextAt(reader, handle); }));
      }
    });
    g.Fetch("next", stream.Next());
  })));
  Must(session->Run({}, {}, {"start"}));
  for (int i = 0; i < 3; ++i) CHECK(Must(session->Run({}, {"next"})) == Tensors{Int(i)});
  CHECK(Must(session->Run({}, {"finished"})) == Tensors{Tensor::Scalar(false)});
  CHECK_ERROR(session->Run({}, {"next"}), kOutOfRange);
  CHECK(Must(session->Run({}, {"finished"})) == Tensors{Tensor::Scalar(generated)});
  Must(session->Close());
  CHECK(workers.ComeToRest());
}

}  // namespace
}  // namespace muster::testing
