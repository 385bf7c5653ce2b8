// Calls of several rows, which join a batch.

#include <random>

#include "tests/serving/fixtures.h"

namespace muster::testing {
namespace {

// Each row's result shows its own argument, and the sum of its batch.
Expr WithSum(const Expr& x) { return x * 1000 + Sum(x); }

TEST_CASE("Slices and single rows join into one batch") {
  serving::Server server({"localhost:0"});
  Must(server.BindGraph("f", "(int32[6])", WithSum, kFullBatches));
  const auto client = StartAndConnect(server);
  Pending<Value> two = client->CallAsync("f", {Ints({1, 2})});
  Pending<Value> row = client->CallAsync("f", {3});
  Pending<Value> one = client->CallAsync("f", {Ints({4})});
  CHECK(Must(ClientOf(server)->Call("f", {Ints({5, 6})})) == Ints({5021, 6021}));
  CHECK(Get(two) == Ints({1021, 2021}));
  CHECK(Get(row) == Value(3021));
  CHECK(Get(one) == Ints({4021}));
  CHECK(server.stats().finished_runs == 1);
}

TEST_CASE("A slice that does not fit its batch goes on in the next") {
  serving::Server server({"localhost:0"});
  Must(server.BindGraph("f", "(int32[4])", WithSum, kFullBatches));
  const auto client = StartAndConnect(server);
  Pending<Value> first = client->CallAsync("f", {Ints({1, 2, 3})});
  Pending<Value> split = client->CallAsync("f", {Ints({4, 5, 6})});
  CHECK(Get(first) == Ints({1010, 2010, 3010}));
  CHECK_FALSE(split.ready());
  CHECK(Must(client->Call("f", {Ints({7, 8})})) == Ints({7026, 8026}));
  CHECK(Get(split) == Ints({4010, 5026, 6026}));
}

TEST_CASE("Slices of any sizes get their own rows of nested results") {
  serving::Server server({"localhost:0"});
  const auto both = [](Arguments arguments, const CancelToken&) -> Result {
    return Value::Tuple(std::move(arguments));
  };
  Must(server.Bind("f", "(int32[7,2], str[7]) -> <int32[7,2],str[7]>", both,
                   {.max_wait = absl::Milliseconds(20)}));
  const auto client = StartAndConnect(server);
  std::mt19937 random(1);
  std::vector<std::pair<Value, Pending<Value>>> calls;
  for (int i = 0; i < 200; ++i) {
    const int64_t rows = 1 + random() % 7;
    Tensor numbers = Must(Tensor::Allocate(DType::kInt32, {rows, 2}));
    Tensor words = Must(Tensor::Allocate(DType::kString, {rows}));
    for (int32_t& number : numbers.mutable_values<int32_t>()) number = random() % 1000;
    for (std::string& word : words.mutable_values<std::string>()) word = Concat(random());
    calls.emplace_back(Value::Tuple({numbers, words}), client->CallAsync("f", {numbers, words}));
  }
  for (auto& [expected, result] : calls) CHECK(Get(result) == expected);
}

TEST_CASE("A malformed slice never joins a batch") {
  serving::Server server({"localhost:0"});
  Must(server.Bind("f", "(float32[4,3], float32[4]) -> float32[4,3]", First, kFullBatches));
  Must(server.Bind("whole", "(float32[4]) -> float32[4]", First));
  const auto client = StartAndConnect(server);
  CHECK_ERROR(client->Call("f", {Floats({2, 3}), Floats({3})}), kInvalidArgument,
              "arg[1] must have 2 rows", "[3]");
  CHECK_ERROR(client->Call("f", {Floats({2, 3}), Floats({})}), kInvalidArgument, "arg[1]",
              "rank 0");
  CHECK_ERROR(client->Call("f", {Floats({2, 5}), Floats({2})}), kInvalidArgument, "[?,3]", "[2,5]");
  CHECK_ERROR(client->Call("f", {Floats({5, 3}), Floats({5})}), kInvalidArgument, "[4,3]", "[5,3]");
  CHECK_ERROR(client->Call("f", {Floats({0, 3}), Floats({0})}), kInvalidArgument, "[4,3]", "[0,3]");
  CHECK_ERROR(client->Call("whole", {Floats({2})}), kInvalidArgument, "is not batched");
  CHECK(server.stats().waiting_calls == 0);
}

TEST_CASE("A cancelled slice leaves its batch, even if a part of it has run") {
  serving::Server server({"localhost:0"});
  Must(server.BindGraph("f", "(int32[4])", WithSum, kFullBatches));
  const auto client = StartAndConnect(server);
  const CancelSource cancel;
  Pending<Value> first = client->CallAsync("f", {Ints({1, 2, 3})});
  Pending<Value> split = client->CallAsync("f", {Ints({4, 100, 200})}, cancel.token());
  CHECK(Get(first) == Ints({1010, 2010, 3010}));
  Pending<Value> innocent = client->CallAsync("f", {5});
  AwaitWaiting(server, 2);
  cancel.Cancel();
  AwaitWaiting(server, 1);
  CHECK(Must(client->Call("f", {Ints({6, 7, 8})})) == Ints({6026, 7026, 8026}));
  CHECK(Get(innocent) == Value(5026));
}

TEST_CASE("A row at fault fails its own slice, and no other") {
  serving::Server server({"localhost:0"});
  const auto look_up = [](const Expr& i) { return Gather(Constant(Ints({10, 11, 12})), i); };
  Must(server.BindGraph("f", "(int32[8])", look_up, {.max_wait = absl::Hours(1)}));
  const auto client = StartAndConnect(server);
  Pending<Value> before = client->CallAsync("f", {Ints({0, 1, 2, 1, 0})});
  Pending<Value> row = client->CallAsync("f", {2});
  // Its first two rows fill the batch. The third would wait for an hour.
  CHECK_ERROR(client->Call("f", {Ints({0, 99, 1})}), kInvalidArgument, "99");
  CHECK(Get(before) == Ints({10, 11, 12, 11, 10}));
  CHECK(Get(row) == Value(12));
  CHECK(server.stats().waiting_calls == 0);
}

TEST_CASE("A split slice fails if its two results cannot be joined") {
  serving::Server server({"localhost:0"});
  const auto as_wide_as_first = [](Arguments arguments, const CancelToken&) -> Result {
    return Floats({3, arguments[0].tensor().values<int32_t>()[0]});
  };
  Must(server.Bind("f", "(int32[3]) -> float32[3,?]", as_wide_as_first, kFullBatches));
  const auto client = StartAndConnect(server);
  Pending<Value> first = client->CallAsync("f", {Ints({1, 1})});
  Pending<Value> split = client->CallAsync("f", {Ints({2, 2})});
  CHECK(Must(client->Call("f", {Ints({3, 3})})) == Floats({2, 2}));
  CHECK(Get(first) == Floats({2, 1}));
  CHECK_ERROR(std::move(split).Wait(), kInvalidArgument, "different batches", "[1,1]", "[1,2]");
}

TEST_CASE("With an open leading size, a slice waits for others only if the wait has a limit") {
  serving::Server server({"localhost:0"});
  const char* const signature = "(int32[?]) -> int32[?]";
  Must(server.Bind("limited", signature, First, {.batch_size = 4, .max_wait = absl::Hours(1)}));
  Must(server.Bind("unlimited", signature, First, {.batch_size = 4}));
  const auto client = StartAndConnect(server);
  CHECK(Must(client->Call("unlimited", {Ints({1, 2})})) == Ints({1, 2}));
  Pending<Value> first = client->CallAsync("limited", {Ints({3, 4})});
  CHECK(Must(client->Call("limited", {Ints({5, 6})})) == Ints({5, 6}));
  CHECK(Get(first) == Ints({3, 4}));
  CHECK(server.stats().finished_runs == 2);
}

}  // namespace
}  // namespace muster::testing
