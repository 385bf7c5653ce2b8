// What a session's random draws follow from.
#include "tests/cluster/workers.h"

namespace muster::testing {
namespace {

using cluster::Session;

// "draw" is an integer below 1000, and "x" may be fed. Seeds of 0 are none.
Graph Draws(const std::string& device, int seed = 0, int seed2 = 0) {
  const std::vector<std::string> inputs = {"shape", "low", "high"};
  const Attrs seeds = {{"seed", seed}, {"seed2", seed2}};
  return Graph({Const("shape", Tensor::Vector({1})),
                Const("low", Tensor::Scalar(0)),
                Const("high", Tensor::Scalar(1000)),
                Placeholder("x"),
                {"other", "RandomUniformInt", inputs, seeds},
                {"draw", "RandomUniformInt", inputs, seeds, device}});
}

TEST_CASE("Each new session gives a seeded op TensorFlow's numbers") {
  // What tf.random.uniform([], 0, 1000, tf.int32, seed=1) writes into its node, and draws.
  const Graph graph = Draws("", 87654321, 1);
  for (int run = 0; run < 2; ++run) {
    const auto session = Must(Session::InProcess(graph));
    CHECK(Must(session->Run({}, {"draw"}))[0] == Tensor::Vector({127}));
    CHECK(Must(session->Run({}, {"other", "draw"})) ==
          Tensors{Tensor::Vector({127}), Tensor::Vector({477})});
    CHECK(Must(session->Run({}, {"draw"}))[0] == Tensor::Vector({838}));
  }
}

TEST_CASE("A seeded session's draw follows its feeds, but not its device or the other fetches") {
  const auto first_draw = [](const std::string& device, float x, const Strings& fetches) {
    const auto session = Must(Session::InProcess(Draws(device), {}, {.cpu_devices = 2, .seed = 1}));
    return Must(session->Run({{"x", Float(x)}}, fetches)).back();
  };
  const Tensor draw = first_draw("/cpu:0", 1, {"x", "draw"});
  CHECK(first_draw("/cpu:1", 1, {"x", "draw"}) == draw);
  CHECK(first_draw("/cpu:0", 1, {"x", "other", "draw"}) == draw);
  CHECK(first_draw("/cpu:0", 2, {"x", "draw"}) != draw);
}

}  // namespace
}  // namespace muster::testing
