#include "muster/cluster/worker.h"
#include "tests/support/eventually.h"
#include "tests/support/process.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

std::string AddressOf(const Process& task) {
  REQUIRE(Eventually([&] { return task.log().ends_with('\n'); }));
  const std::string log = task.log();
  return log.substr(0, log.size() - 1);
}

TEST_CASE("Ops of one's own run in a session over several processes") {
  const Process first({TASK_PROGRAM, "localhost:0", "1"});
  const Process second({TASK_PROGRAM, "localhost:0", "2"});
  const auto plain = Must(cluster::StartWorker({}));
  const cluster::SessionOptions options{
      .cluster = {{{"plain", {{0, plain->address()}}},
                   {"own", {{0, AddressOf(first)}, {1, AddressOf(second)}}}}}};
  const Graph graph({{"x", "Placeholder", {}, {{"dtype", DType::kInt32}}},
                     {"a", "AppendDigit", {"x"}, {}, "/job:own/task:1"},
                     {"b", "AppendDigit", {"a"}, {}, "/job:own/task:0"},
                     {"c", "Neg", {"b"}, {}, "/job:plain"},
                     {"d", "AppendDigit", {"x"}, {}, "/job:plain"}});

  const auto session = Must(cluster::Session::Connect(AddressOf(first), graph, options));
  const cluster::Feeds feeds = {{"x", Tensor::Scalar(7)}};
  CHECK(Must(session->Run(feeds, {"c"}))[0].scalar<int32_t>() == -721);
  CHECK_ERROR(session->Run(feeds, {"d"}), kUnimplemented, "AppendDigit");
}

}  // namespace
}  // namespace muster::testing
