// The trainer from C++. tests/python/test_training.py and tests/torch/test_algorithms.py test more
// of it through Python.
#include "muster/learning/trainer.h"

#include <stdexcept>

#include "muster/builder/builder.h"
#include "tests/support/files.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;

// Learns the mean of its rows. At a rate of 1, a step moves it all the way to the batch's.
Model MeanModel() {
  return Must(BuildModel(
      {.name = "mean",
       .weights = Value::Tuple({0.0F}, {"mean"}),
       .batch = Type::Tensor(DType::kFloat32, {-1}),
       .loss = [](const Expr& w, const Expr& x) { return Mean(Square(x - w["mean"])) / 2; },
       .metrics =
           [](const Expr& w, const Expr& x) {
             return Tuple({{"above", Mean(Cast(x > w["mean"], DType::kFloat32))}});
           }}));
}

std::vector<ClientData> Clients() {
  return {{Tensor::Vector<float>({1, 2, 3})},
          {Tensor::Vector<float>({10})},
          {Tensor::Vector<float>({})},
          {Tensor::Vector<float>({-4, 6})}};
}

float MeanOf(const Trainer& trainer) {
  return trainer.tensors().weights[0].tensor().scalar<float>();
}

TEST_CASE("a model that is written from its loss trains, and is tested by rows") {
  Trainer trainer = Must(Trainer::Create(MeanModel(), Clients(),
                                         {.optimizer = Optimizer::Sgd(1),
                                          .batch_size = 3,
                                          .test = {{Tensor::Vector<float>({0, 0, 0, 7})}}}));
  const RoundSummary first = Must(trainer.Step());
  CHECK(MeanOf(trainer) == Approx(3));
  CHECK(*FindFigure(first.figures, "loss") == Approx((1 + 4 + 9 + 100 + 16 + 36) / 12.0));
  CHECK(*FindFigure(first.figures, "test_loss") == Approx((9 + 9 + 9 + 16) / 8.0));
  CHECK(*FindFigure(first.figures, "above") == Approx(0.25));
  CHECK(FindFigure(first.figures, "bytes_down") == 4 * 4);
  CHECK(FindFigure(first.figures, "bytes_up") == 3 * 4);

  Must(trainer.Step({.clients = {{3, 1}}, .learning_rates = {0.5}}));
  CHECK(MeanOf(trainer) == Approx((3 + 4) / 2.0));
}

TEST_CASE("hooks in C++ keep state at the server and at the clients") {
  // Each client counts its rounds, and the server adds up the counts that it is sent.
  const AlgorithmHooks counting{.server_state = [](const Expr&) { return Expr(0.0); },
                                .client_state = [](const Expr&) { return Expr(0.0); },
                                .send = [](const ClientView& client) -> ClientMessage {
                                  return {.sum = client.state + 1, .state = client.state + 1};
                                },
                                .server_step = [](const ServerView& server) -> ServerStep {
                                  return {0 * server.weights + server.state + server.sum,
                                          server.state + server.sum};
                                }};
  Trainer trainer =
      Must(Trainer::Create(MeanModel(), Clients(), {.batch_size = 3, .algorithm = counting}));
  Must(trainer.Step({.clients = {{0, 1}}}));
  Must(trainer.Step({.clients = {{1, 2, 3}}}));
  Must(trainer.Step({.clients = {{0, 1}}}));
  CHECK(MeanOf(trainer) == (1 + 1) + (2 + 1) + (2 + 3));
}

TEST_CASE("what a hook or a loader throws becomes an error") {
  const AlgorithmHooks throwing{
      .after_step = [](const ClientView&) -> Expr { throw std::runtime_error("oops"); }};
  CHECK_THAT(
      std::string(Trainer::Create(MeanModel(), Clients(), {.batch_size = 3, .algorithm = throwing})
                      .status()
                      .message()),
      Catch::Contains("oops"));
  const ClientData broken{
      .load = []() -> absl::StatusOr<Value> { throw std::runtime_error("lost"); }};
  Trainer trainer = Must(Trainer::Create(MeanModel(), {broken}, {.batch_size = 3}));
  CHECK_THAT(std::string(trainer.Step().status().message()), Catch::Contains("lost"));
  CHECK(trainer.round() == 0);
}

TEST_CASE("a model or data that does not fit is refused by name") {
  CHECK_ERROR(
      Trainer::Create(MeanModel(), {{.columns = Tensor::Vector<double>({1}), .name = "oslo"}},
                      {.batch_size = 1}),
      kInvalidArgument, "float64[1]", "float32[?]", "'oslo'");
  Model model = MeanModel();
  model.step = Must(Build(*model.step.type()->parameter(),
                          [](const Expr& x) { return Tuple({x[3], x[0], x[1]}); }));
  CHECK_ERROR(model.Check(), kInvalidArgument, "loss must be a floating-point scalar");
}

TEST_CASE("a state_dict is read by name, in any order and floating dtype") {
  const Model model = Must(BuildModel(
      {.weights = Value::Tuple({Value::Tuple({0.0F, 0.0F}, {"kernel", "bias"})}),
       .batch = Type::Tensor(DType::kFloat32, {-1}),
       .loss = [](const Expr& w, const Expr& x) { return Mean(w[0][0] * x + w[0][1]); }}));
  const ModelTensors read =
      Must(FromStateDict(model, Value::Tuple({2.0, 1.0F}, {"0.bias", "0.kernel"})));
  CHECK(Must(ToStateDict(model, read)) == Value::Tuple({1.0F, 2.0F}, {"0.kernel", "0.bias"}));
  CHECK_ERROR(FromStateDict(model, Value::Tuple({2.0F}, {"0.bias"})), kInvalidArgument,
              "lack '0.kernel'");
  CHECK_ERROR(FromStateDict(model, Value::Tuple({2.0F, 1, 0.0F}, {"0.bias", "0.kernel", "x"})),
              kInvalidArgument, "'0.kernel' is float32");
  CHECK_ERROR(FromStateDict(model, Value::Tuple({2.0F, 1.0F, 0.0F}, {"0.bias", "0.kernel", "x"})),
              kInvalidArgument, "no tensor named 'x'");
}

TEST_CASE("the committed sample of a trainer's checkpoint resumes, with its clients' states") {
  TrainerOptions options{.optimizer = Optimizer::Sgd(0.25),
                         .batch_size = 2,
                         .shuffle = false,
                         .cohort = 3,
                         .algorithm = Algorithm{Algorithm::Kind::kScaffold},
                         .checkpoint_settings = {{"computation", ""}}};
  Trainer straight = Must(Trainer::Create(MeanModel(), Clients(), options));
  Must(straight.Run(6));

  const ScratchFolder scratch;
  options.checkpoint = scratch.path();
  fs::copy("tests/learning/trainer-version-2", scratch.path());
  Trainer resumed = Must(Trainer::Create(MeanModel(), Clients(), options));
  REQUIRE(resumed.round() == 3);
  Must(resumed.Run(6));
  for (int i = 0; i < 6; ++i)
    CHECK(resumed.history()[i].weights_hash == straight.history()[i].weights_hash);
}

}  // namespace
}  // namespace muster::testing
