#include "muster/learning/aggregators.h"

#include <cmath>

#include "tests/learning/point_clients.h"

namespace muster {
namespace {

using namespace testing;

TrainerOptions With(std::string_view aggregator) {
  TrainerOptions options = PointOptions();
  options.aggregator = Must(ParseAggregator(aggregator));
  return options;
}

Point AfterOneRound(std::string_view aggregator, const std::vector<Point>& points) {
  Trainer trainer = Must(PointTrainer(points, With(aggregator)));
  Must(trainer.Step());
  return PointOf(trainer);
}

TEST_CASE("The median and the trimmed mean take each element apart, and count each client once") {
  std::vector<Point> points = {{1, 50, -3}, {2, 40, 1e30}, {3, 10, 5}, {-1e30, 30, 7}, {9, 20, 0}};
  CHECK(AfterOneRound("median", points) == Point{2, 30, 5});
  CHECK(AfterOneRound("trimmed-mean:0.2", points) == Point{2, 30, 4});
  CHECK(AfterOneRound("trimmed-mean:0.49", points) == Point{2, 30, 5});
  // A client whose update is not finite is left out, and the median is then of four.
  points[3] = {NAN, 0, 0};
  CHECK(AfterOneRound("median", points) == Point{2.5, 30, 2.5});
  CHECK(AfterOneRound("median", {{1, 2, 3}}) == Point{1, 2, 3});
  CHECK(AfterOneRound("unweighted-mean", {{0, 0, 3}, {2, 0, 1}}) == Point{1, 0, 2});
}

TEST_CASE("Krum picks the update with the nearest neighbours") {
  const std::vector<Point> points = {{1e30, 0, 0}, {0, 0, 1}, {0, 2, 1}, {0, 3, 1}, {0, 7, 1}};
  CHECK(AfterOneRound("krum:1", points) == Point{0, 2, 1});
  CHECK(AfterOneRound("krum", points) == Point{0, 2, 1});
  CHECK(AfterOneRound("krum:1:2", points) == Point{0, 2.5, 1});
  CHECK_ERROR(PointTrainer(points, With("krum:2")), kInvalidArgument, "a cohort of 7", "it has 5");

  Trainer trainer = Must(PointTrainer(points, With("krum:1:2")));
  Must(trainer.Step({.clients = std::vector<int64_t>{3}}));
  CHECK(PointOf(trainer) == Point{0, 3, 1});
}

TEST_CASE("Clipping bounds the norm over all tensors, and an adaptive bound finds its quantile") {
  // The second client has two rows, and so twice the weight.
  Trainer fixed = Must(PointTrainer({{18, 0, 24}, {0, 3, 0}}, With("clipped:15")));
  const RoundSummary summary = Must(fixed.Step());
  CHECK(PointOf(fixed) == Point{3, 2, 4});
  CHECK(FindFigure(summary.figures, "clipped_share") == 0.5);
  CHECK(AfterOneRound("clipped:2", {{0, 1e30, 0}})[1] == Approx(2));

  TrainerOptions options = With("adaptive-clipped:0.3:0.1");
  options.algorithm = Algorithm{.server_learning_rate = 1e-9};
  Trainer adaptive = Must(PointTrainer({{1, 0, 0}, {2, 0, 0}, {3, 0, 0}, {4, 0, 0}}, options));
  Must(adaptive.Run(150));
  CHECK(*FindFigure(adaptive.history()[1].figures, "clip") == Approx(0.1 * std::exp(0.2 * 0.3)));
  CHECK(*FindFigure(adaptive.history().back().figures, "clip") == Approx(2).margin(0.1));
}

TEST_CASE("Quantisation picks one of the two nearest levels, without bias") {
  // With 3 bits, the first tensor's levels are the whole numbers. The second tensor has its own.
  const Point point = {3, -1.25, 0.375};
  const Point one = AfterOneRound("quantized:3", {point});
  CHECK(one[0] == 3);
  CHECK((one[1] == -1 || one[1] == -2));
  CHECK(one[2] == 0.375);
  CHECK(AfterOneRound("quantized:3", {{0, 0, 0}}) == Point{0, 0, 0});
  const Point mean = AfterOneRound("quantized:3,unweighted-mean", std::vector(500, point));
  CHECK(mean[1] == Approx(-1.25).margin(0.08));
}

TEST_CASE("Top-k sends the greatest elements, and the rest later") {
  Trainer trainer = Must(PointTrainer({{3, 2, -8}}, With("top-k:0.3")));
  Must(trainer.Step());
  CHECK(PointOf(trainer) == Point{0, 0, -8});
  Must(trainer.Step());
  CHECK(PointOf(trainer) == Point{6, 0, -8});
  Must(trainer.Step());
  CHECK(PointOf(trainer) == Point{6, 6, -8});
}

TEST_CASE("Reports give the bytes that each encoding would send") {
  const auto bytes_up = [](std::string_view aggregator) {
    Trainer trainer = Must(PointTrainer({{1, 2, 3}, {4, 5, 6}}, With(aggregator)));
    return *FindFigure(Must(trainer.Step()).figures, "bytes_up") / 2;
  };
  CHECK(bytes_up("median") == 12);
  CHECK(bytes_up("clipped:1") == 12);
  CHECK(bytes_up("quantized:4") == 2 + 2 * 4);
  CHECK(bytes_up("top-k:0.5") == 2 * (4 + 4));
  CHECK(bytes_up("clipped:1,top-k:0.5,quantized:4,median") == 2 * 4 + 1 + 2 * 4);
}

TEST_CASE("A cohort without weight leaves the model as it was, under every aggregator") {
  TrainerOptions options = With(GENERATE("mean", "median", "krum", "adaptive-clipped,top-k:0.5"));
  Trainer trainer = Must(PointTrainer({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}, options));
  const RoundSummary first = Must(trainer.Step());
  CHECK(Must(trainer.Step({.clients = std::vector<int64_t>()})).weights_hash == first.weights_hash);
}

TEST_CASE("An aggregator that cannot protect all that an algorithm sends refuses it") {
  const auto create = [](std::string_view aggregator, Algorithm::Kind kind) {
    TrainerOptions options = With(aggregator);
    options.algorithm = Algorithm{kind};
    return PointTrainer({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}, options);
  };
  for (const char* aggregator : {"median", "krum", "clipped:1", "quantized,trimmed-mean:0.1"}) {
    CHECK_ERROR(create(aggregator, Algorithm::Kind::kScaffold), kInvalidArgument, "scaffold",
                "send more than an update");
  }
  CHECK_ERROR(create("median", Algorithm::Kind::kFedNova), kInvalidArgument, "fednova");
  Must(Must(create("top-k:0.5,quantized", Algorithm::Kind::kScaffold)).Run(2));
  Must(Must(create("clipped:1,median", Algorithm::Kind::kFedBuff)).Run(2));
}

TEST_CASE("An aggregator's text reads back, and a wrong one is explained") {
  const auto described = [](std::string_view text) {
    return Must(ParseAggregator(text))->Describe();
  };
  CHECK(described("adaptive-clipped, quantized") == "adaptive-clipped:0.5:1:0.2,quantized:8,mean");
  for (const char* text : {"mean", "unweighted-mean", "krum:auto:3", "clipped:2.5,krum:2:1",
                           "top-k:0.01,trimmed-mean:0.1", "quantized:4,median"}) {
    CHECK(described(text) == text);
  }
  CHECK_ERROR(ParseAggregator(""), kInvalidArgument, "unknown aggregator ''", "top-k:SHARE");
  CHECK_ERROR(ParseAggregator("trimmed-mean"), kInvalidArgument, "the form trimmed-mean:SHARE");
  CHECK_ERROR(ParseAggregator("median:1"), kInvalidArgument, "the form median");
  CHECK_ERROR(ParseAggregator("krum:1.5"), kInvalidArgument, "whole numbers");
  CHECK_ERROR(ParseAggregator("krum:-1"), kInvalidArgument, "attackers");
  CHECK_ERROR(ParseAggregator("trimmed-mean:0.5"), kInvalidArgument, "below 0.5");
  CHECK_ERROR(ParseAggregator("clipped:nan"), kInvalidArgument, "norm");
  CHECK_ERROR(ParseAggregator("quantized:1"), kInvalidArgument, "from 2 to 16");
  CHECK_ERROR(ParseAggregator("top-k:10"), kInvalidArgument, "at most 1");
  CHECK_ERROR(ParseAggregator("median,clipped:1"), kInvalidArgument, "must be last");
  CHECK_ERROR(ParseAggregator("clipped:1,quantized,adaptive-clipped"), kInvalidArgument,
              "keep one");
}

}  // namespace
}  // namespace muster
