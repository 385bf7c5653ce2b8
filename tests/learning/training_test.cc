#include "muster/learning/training.h"

#include <cmath>

#include "muster/builder/builder.h"
#include "muster/data/idx.h"
#include "muster/executors/context.h"
#include "muster/learning/fedavg.h"
#include "muster/learning/file_resolver.h"
#include "muster/learning/model_file.h"
#include "muster/learning/support/outputs.h"
#include "muster/serialization/file.h"
#include "tests/data/fixtures.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

TrainingOptions SmallRun(const ScratchFolder& data) {
  WriteQuarterImages(data);
  return {.population = {data.path(), 9, Must(Partition::Parse("dirichlet:5")), 4},
          .cohort = 5,
          .rounds = 4,
          .epochs = 2,
          .batch_size = 8};
}

absl::StatusOr<RoundReport> Run(std::string_view model, const TrainingOptions& options,
                                LocalOptions local = {}) {
  return Train(Must(StandardClassifier(model)), options,
               Must(MakeLocalExecutorFactory(std::move(local))));
}

TEST_CASE("each model learns, to the same bits on 1, 2 and 8 threads") {
  const ScratchFolder data;
  TrainingOptions options = SmallRun(data);
  const std::string model = GENERATE("softmax", "mlp", "cnn");
  const RoundReport one = Must(Run(model, options, {.threads = 1}));
  CHECK(one.accuracy > 0.9);
  for (const int threads : {2, 8})
    CHECK(Must(Run(model, options, {.threads = threads})).weights == one.weights);
  ++options.population.seed;
  CHECK_FALSE(Must(Run(model, options)).weights == one.weights);
}

TEST_CASE("the models have their stated sizes") {
  const auto parameters = [](std::string_view model) {
    const FedAvg fedavg = Must(BuildFedAvg(Must(StandardClassifier(model)), {{28, 28}, 10}));
    int64_t count = 0;
    for (const Type& leaf : fedavg.initialize.type()->result().Leaves())
      count += *leaf.shape().sizes().ElementCount();
    return count;
  };
  CHECK(parameters("softmax") == 7850);
  CHECK(parameters("mlp") == 199210);
  CHECK(parameters("cnn") == 1663370);
  CHECK_ERROR(BuildFedAvg(Must(StandardClassifier("cnn")), {{3, 3}, 10}), kInvalidArgument,
              "too small");
}

// The bias and the loss after some rounds on clients with these labels, in one batch each.
std::pair<float, float> TrainBias(FedAvgOptions options, int rounds,
                                  const std::vector<std::vector<int32_t>>& clients) {
  // With logits that are just a bias of 0, a step moves each by rate * (its share of labels - 1/2).
  const Classifier bias_only{
      "bias",
      [](const Shape&, int classes) { return Zeros(Type::Tensor(DType::kFloat32, {classes})); },
      [](const Expr& bias, const Expr& images) { return 0 * Reshape(images, {-1, 1}) + bias; }};
  options.input = {1, 1};
  options.classes = 2;
  const FedAvg fedavg = Must(BuildFedAvg(bias_only, options));
  std::vector<Value> data;
  for (const std::vector<int32_t>& labels : clients) {
    const Examples examples{Must(Tensor::Zeros(DType::kUInt8, {std::ssize(labels), 1, 1})),
                            Tensor::Vector<int32_t>(labels)};
    data.emplace_back(Must(Sequence::FromSlices(examples.Columns(), 10)));
  }
  Value result = Value::Tuple({Must(Invoke(fedavg.initialize))});
  for (int round = 0; round < rounds; ++round) {
    const Value argument = Value::Tuple({Value::AtServer(result[0]), Value::AtClients(data)});
    result = Must(Invoke(fedavg.round, argument)).member();
  }
  return {fedavg.WeightsIn(result[0]).tensor().data<float>()[0],
          result[1].tensor().scalar<float>()};
}

TEST_CASE("a round averages the clients' steps by their examples") {
  const auto [bias, loss] = TrainBias({.learning_rate = 2}, 1, {{0, 0, 0}, {1}, {}});
  CHECK(bias == Approx(0.5));
  CHECK(loss == Approx(std::log(2)));
}

TEST_CASE("each algorithm takes the steps of its formula") {
  using enum Algorithm::Kind;
  const auto bias = [](Algorithm algorithm, int epochs, int rounds) {
    return TrainBias({.epochs = epochs, .learning_rate = 1, .algorithm = algorithm}, rounds, {{0}})
        .first;
  };
  // The first step is 1/2, and the second starts from the logits 1/2 and -1/2.
  const double second = 1 / (1 + std::exp(1));
  CHECK(bias({kFedAvg}, 2, 1) == Approx(0.5 + second));
  CHECK(bias({.server_learning_rate = 3}, 1, 1) == Approx(1.5));
  CHECK(bias({.kind = kFedProx, .proximal_strength = 0.2}, 2, 1) ==
        Approx(0.5 + second - 0.2 * 0.5));
  CHECK(bias({kFedAvgM}, 1, 2) == Approx(0.5 + second + 0.9 * 0.5));
  CHECK(bias({kFedAdam}, 1, 1) == Approx(0.01 * 0.05 / (0.05 + 0.001)));
}

// One round of softmax from zero weights, on clients that each have these values of one feature.
absl::StatusOr<Value> RoundOn(const std::vector<std::vector<float>>& clients, Algorithm algorithm) {
  Classifier model = Must(StandardClassifier("softmax"));
  model.initialize = [first = model.initialize](const Shape& input, int classes) {
    return ZerosLike(first(input, classes));
  };
  const FedAvg fedavg = Must(BuildFedAvg(
      model, {.input = {1}, .classes = 2, .algorithm = algorithm, .dtype = DType::kFloat32}));
  std::vector<Value> data;
  for (const std::vector<float>& values : clients) {
    const int64_t rows = std::ssize(values);
    const Examples examples{Must(Tensor::Vector<float>(values).Reshaped({rows, 1})),
                            Must(Tensor::Zeros(DType::kInt32, {rows}))};
    data.emplace_back(Must(Sequence::FromSlices(examples.Columns(), 10)));
  }
  return Invoke(fedavg.round, Value::Tuple({Value::AtServer(Must(Invoke(fedavg.initialize))),
                                            Value::AtClients(data)}));
}

TEST_CASE("a client whose update is not finite has no weight, and is counted") {
  using enum Algorithm::Kind;
  const Algorithm algorithm{GENERATE(kFedAvg, kFedProx, kFedAvgM, kFedAdam)};
  const Value clean = Must(RoundOn({{1, 2}, {-3}}, algorithm)).member();
  const Value mixed = Must(RoundOn({{1, 2}, {4, NAN, 5}, {INFINITY}, {-3}}, algorithm)).member();
  CHECK(mixed[0] == clean[0]);
  CHECK(mixed[1] == clean[1]);
  CHECK(clean[2] == Value(int64_t{0}));
  CHECK(mixed[2] == Value(int64_t{2}));
}

TEST_CASE("a round fails if no client is left, or if the server's state would not be finite") {
  CHECK_ERROR(RoundOn({{NAN}, {}}, {}), kInvalidArgument, "no client is left");
  CHECK_ERROR(RoundOn({{}, {}}, {}), kInvalidArgument, "has an example");
  CHECK_ERROR(RoundOn({{1e35F}}, {.server_learning_rate = 1e8}), kInvalidArgument,
              "the model is not finite");
  // Only Adam's mean of squares overflows here.
  CHECK_ERROR(RoundOn({{1e30F}}, {Algorithm::Kind::kFedAdam}), kInvalidArgument,
              "the model is not finite");
}

TEST_CASE("a resumed run gives the same bits, with the model's noise too") {
  const ScratchFolder data;
  TrainingOptions options = SmallRun(data);
  Classifier noisy = Must(StandardClassifier("mlp"));
  noisy.logits = [plain = noisy.logits](const Expr& w, const Expr& x) {
    return plain(w, Dropout(x, 0.2));
  };
  std::vector<int64_t> rounds;
  const auto run = [&] {
    rounds.clear();
    return Train(noisy, options, Must(MakeLocalExecutorFactory()),
                 [&](const RoundReport& report) { rounds.push_back(report.round); });
  };
  const RoundReport straight = Must(run());
  options.checkpoint = data / "checkpoints";
  options.rounds = 2;
  Must(run());
  options.rounds = 4;
  CHECK(Must(run()).weights == straight.weights);
  CHECK(rounds == std::vector<int64_t>{3, 4});
  const RoundReport again = Must(run());
  CHECK(rounds == std::vector<int64_t>{4});
  CHECK(again.accuracy == straight.accuracy);
  CHECK(again.loss == straight.loss);

  options.rounds = 3;
  CHECK_ERROR(run(), kFailedPrecondition, "round 4", "3 rounds");
  Must(WriteIdx(QuarterImages(401).inputs.Rows(0, 400), data / kTrainImages));
  CHECK_ERROR(run(), kFailedPrecondition, "made with data");
  options.batch_size = 9;
  CHECK_ERROR(run(), kFailedPrecondition, "batch-size '8', not '9'");
}

TEST_CASE("split data trains to the same bits, by reference") {
  const ScratchFolder data;
  const ScratchFolder out;
  TrainingOptions options = SmallRun(data);
  const RoundReport local = Must(Run("mlp", options));
  Must(SplitPopulation(options.population, 1, out / "one"));
  Must(SplitPopulation(options.population, 2, out / "two"));
  CHECK_ERROR(SplitPopulation(options.population, 2, out / "two"), kFailedPrecondition,
              "not empty");
  CHECK_ERROR(SplitPopulation(options.population, 10, out / "ten"), kInvalidArgument, "9 clients",
              "10 workers");

  options.data_on_workers = true;
  options.population.data = out / "one/driver";
  const auto under = [&](const std::string& root) {
    return Run("mlp", options, {.data_resolver = MakeFileResolver(out / root)});
  };
  CHECK(Must(under("one/worker-0")).weights == local.weights);
  CHECK_ERROR(under("two/worker-0"), kNotFound, "9-clients-dirichlet-5-seed-4/");
  ++options.population.seed;
  CHECK_ERROR(under("one/worker-0"), kNotFound, "seed-5");
}

TEST_CASE("a model that was saved trains as it did before, unless its file is of a later version") {
  const ScratchFolder data;
  const TrainingOptions options = SmallRun(data);
  const std::string path = data / "model.muster";
  Must(SaveModel(path, Must(ClassifierModel(Must(StandardClassifier("cnn")), {{8, 8}, 4},
                                            options.population.seed))));
  const Model loaded = Must(LoadModel(path));
  CHECK(Must(Train(loaded, options, Must(MakeLocalExecutorFactory()))).weights ==
        Must(Run("cnn", options)).weights);

  const std::string bytes = ReadBytes(path);
  Model faulty = loaded;
  faulty.tensors.weights = {};
  CHECK_ERROR(SaveModel(path, faulty), kInvalidArgument, "step");
  CHECK(ReadBytes(path) == bytes);
  Must(SaveValue(path, Value::Tuple({"muster model", int64_t{2}}, {"format", "version"})));
  CHECK_ERROR(LoadModel(path), kUnimplemented, "version 2", path);
}

TEST_CASE("a run can be cancelled") {
  const ScratchFolder data;
  TrainingOptions options = SmallRun(data);
  const CancelSource source;
  options.cancel = source.token();
  CHECK_ERROR(Train(Must(StandardClassifier("softmax")), options, Must(MakeLocalExecutorFactory()),
                    [&](const RoundReport&) { source.Cancel(); }),
              kCancelled, "round 2");
}

TEST_CASE("a run that is stopped saves its last finished round") {
  const ScratchFolder data;
  TrainingOptions options = SmallRun(data);
  options.rounds = 2;
  options.save = data / "whole.npz";
  const RoundReport whole = Must(Run("softmax", options));

  const CancelSource source;
  options.stop = source.token();
  options.rounds = 100;
  options.save = data / "stopped.npz";
  const RoundReport stopped =
      Must(Train(Must(StandardClassifier("softmax")), options, Must(MakeLocalExecutorFactory()),
                 [&](const RoundReport& report) {
                   if (report.round == 2) source.Cancel();
                 }));
  CHECK(stopped.round == 2);
  CHECK(stopped.weights == whole.weights);
  CHECK(ReadBytes(data / "stopped.npz") == ReadBytes(data / "whole.npz"));

  options.save = data / "never.npz";
  CHECK_ERROR(Run("softmax", options), kCancelled);
  CHECK_FALSE(std::filesystem::exists(options.save));
}

TEST_CASE("Train and SaveValue refuse a name that would lose data or mislead") {
  const ScratchFolder data;
  TrainingOptions options = SmallRun(data);
  options.save = data / kTrainLabels;
  CHECK_ERROR(Run("softmax", options), kInvalidArgument, "would overwrite the data");
  options.save = data / "model.pt";
  CHECK_ERROR(Run("softmax", options), kInvalidArgument, ".npz, and not .pt");
  CHECK_ERROR(SaveValue(data / "value.npz", 1), kInvalidArgument, ".muster, and not .npz");
}

TEST_CASE("a checkpoint whose model is not finite is not resumed") {
  const ScratchFolder data;
  TrainingOptions options = SmallRun(data);
  options.checkpoint = data / "saved";
  Must(Run("softmax", options));
  const internal::StoredCheckpoint stored = Must(internal::ReadCheckpoint(options.checkpoint));
  const Value& state = stored.checkpoint.state;
  const Value layer = Value::Tuple({state[0][0][0], Tensor::Vector({0.0F, NAN, 0.0F, 0.0F})});
  Must(Must(CheckpointFolder::Open(options.checkpoint, stored.settings))
           .Save({options.rounds, Value::Tuple({Value::Tuple({layer}), state[1], state[2]})}));
  CHECK_ERROR(Run("softmax", options), kFailedPrecondition, "not finite");
}

TEST_CASE("a client's draws follow from its id, whoever else is in the cohort") {
  // A client's step is all noise, so two rounds agree only if their clients drew the same.
  const Type pair = Type::Tensor(DType::kFloat32, {2});
  const Classifier noise{"noise", [&](const Shape&, int) { return Zeros(pair); },
                         [&](const Expr& bias, const Expr& images) {
                           return 0 * Reshape(images, {-1, 1}) + bias + RandomNormal(pair);
                         }};
  const FedAvg fedavg =
      Must(BuildFedAvg(noise, {.input = {1, 1}, .classes = 2, .takes_ids = true}));
  // Only the client at this position has an example.
  const auto step_of = [&](const std::vector<int64_t>& ids, size_t position, int round = 1) {
    std::vector<Value> data;
    for (size_t i = 0; i < ids.size(); ++i) {
      const int64_t rows = i == position ? 1 : 0;
      const Examples examples{Must(Tensor::Zeros(DType::kUInt8, {rows, 1, 1})),
                              Must(Tensor::Zeros(DType::kInt32, {rows}))};
      data.emplace_back(Must(Sequence::FromSlices(examples.Columns(), 10)));
    }
    const Value argument =
        Value::Tuple({Value::AtServer(Tensor::Vector({0.0F, 0.0F})), Value::AtClients(data),
                      Value::AtClients(std::vector<Value>(ids.begin(), ids.end()))});
    return Must(Invoke(fedavg.round, argument, {.key = RandomKey::FromSeed(3, round)})).member()[0];
  };
  const Value alone = step_of({7}, 0);
  CHECK(step_of({2, 5, 7}, 2) == alone);
  CHECK(step_of({7, 9}, 0) == alone);
  CHECK_FALSE(step_of({8}, 0) == alone);
  CHECK_FALSE(step_of({7}, 0, /*round=*/2) == alone);
}

}  // namespace
}  // namespace muster::testing
