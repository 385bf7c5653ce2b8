#include "muster/learning/population.h"

#include <cmath>
#include <map>
#include <set>

#include "muster/base/text.h"
#include "muster/data/idx.h"
#include "muster/executors/context.h"
#include "muster/learning/file_resolver.h"
#include "tests/data/fixtures.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

TEST_CASE("every partition gives each example to one client, and each client an example") {
  const ScratchFolder folder;
  WriteQuarterImages(folder);
  const Examples source = QuarterImages(400);
  const Partition partition =
      Must(Partition::Parse(GENERATE("iid", "shards", "dirichlet:0.5", "dirichlet:1e-9",
                                     "dirichlet:1e9", "sizes:0.5", "labels:4")));
  const int clients = GENERATE(1, 7, 400);
  const auto by_client = Must(DealExamples(source.labels.values<int32_t>(), clients, partition, 3));
  const ClientExamples read =
      Must(ReadPopulation({folder.path(), clients, partition, /*seed=*/3})).train;
  REQUIRE(read.num_clients() == clients);
  std::set<int64_t> seen;
  for (int client = 0; client < clients; ++client) {
    REQUIRE_FALSE(by_client[client].empty());
    for (int64_t row = 0; row < std::ssize(by_client[client]); ++row) {
      REQUIRE(seen.insert(by_client[client][row]).second);
      REQUIRE(read.Client(client).Rows(row, 1).Columns() ==
              source.Rows(by_client[client][row], 1).Columns());
    }
  }
  CHECK(seen.size() == 400);
}

TEST_CASE("partitions differ in how many classes a client sees") {
  std::vector<int32_t> labels(4000);
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<int32_t>(i % 10);
  const auto classes_each = [&](std::string_view name) {
    double total = 0;
    for (const auto& own : Must(DealExamples(labels, 20, Must(Partition::Parse(name)), 0))) {
      std::set<int32_t> classes;
      for (const int64_t example : own) classes.insert(labels[example]);
      total += static_cast<double>(classes.size());
    }
    return total / 20;
  };
  CHECK(classes_each("iid") == 10);
  CHECK(classes_each("shards") <= 2);
  CHECK(classes_each("dirichlet:100") == 10);
  CHECK(classes_each("dirichlet:0.05") < 4);
  CHECK_ERROR(DealExamples(labels, 4001, {}, 0), kInvalidArgument, "4000", "4001");
  for (const char* bad : {"", "IID", "dirichlet", "dirichlet:0", "dirichlet:nan", "dirichlet:1x",
                          "labels", "labels:0", "labels:1.5", "shards:-1", "sizes:0", "column:"}) {
    CHECK_ERROR(Partition::Parse(bad), kInvalidArgument, "partition");
  }
}

using Dealt = std::vector<std::vector<int64_t>>;

absl::StatusOr<Dealt> Deal(std::span<const int32_t> labels, int64_t clients,
                           std::string_view scheme, uint64_t seed = 0) {
  const Partition partition = Must(Partition::Parse(scheme));
  CHECK(partition.ToString() == scheme);
  return DealExamples(labels, clients, partition, seed);
}

std::vector<int32_t> TenClasses(int count) {
  std::vector<int32_t> labels(count);
  for (int i = 0; i < count; ++i) labels[i] = i % 10;
  return labels;
}

TEST_CASE("a partition by a number of labels gives each client just so many, in equal shares") {
  const std::vector<int32_t> labels = TenClasses(3000);
  const auto [clients, each] = GENERATE(std::pair(10, 1), std::pair(4, 3), std::pair(23, 7));
  const Dealt dealt = Must(Deal(labels, clients, Concat("labels:", each), GENERATE(0, 1, 2)));
  std::map<int32_t, std::vector<int>> shares;
  for (const std::vector<int64_t>& own : dealt) {
    std::map<int32_t, int> counts;
    for (const int64_t example : own) ++counts[labels[example]];
    CHECK(std::ssize(counts) == each);
    for (const auto& [label, count] : counts) shares[label].push_back(count);
  }
  REQUIRE(shares.size() == 10);
  for (const auto& [label, sizes] : shares) {
    CHECK(std::ranges::max(sizes) - std::ranges::min(sizes) <= 1);
    CHECK(std::abs(10 * std::ssize(sizes) - clients * each) < 10);
  }
  CHECK_ERROR(Deal(labels, 4, "labels:2"), kInvalidArgument, "cannot hold all 10 labels");
  CHECK_ERROR(Deal(labels, 4, "labels:11"), kInvalidArgument, "only 10");
}

TEST_CASE("a partition by sizes skews the sizes, and not the classes") {
  const std::vector<int32_t> labels = TenClasses(100'000);
  const Dealt dealt = Must(Deal(labels, 200, "sizes:0.5"));
  double squares = 0;
  for (const std::vector<int64_t>& own : dealt) {
    squares += std::pow(static_cast<double>(own.size()) / 500 - 1, 2) / 200;
    if (own.size() < 1000) continue;
    const auto threes =
        std::ranges::count(own, 3, [&](int64_t example) { return labels[example]; });
    CHECK(static_cast<double>(threes) / static_cast<double>(own.size()) ==
          Approx(0.1).margin(0.04));
  }
  // The variance of a share over its mean is about 1 / alpha.
  CHECK(squares == Approx(2).margin(0.7));
}

TEST_CASE("partitions by shards and by a column") {
  const std::vector<int32_t> labels = TenClasses(1000);
  for (const std::vector<int64_t>& own : Must(Deal(labels, 10, "shards:1"))) {
    CHECK(std::ranges::count(own, own[0] % 10, [](int64_t example) { return example % 10; }) ==
          100);
  }
  CHECK_ERROR(Deal(labels, 10, "shards:101"), kInvalidArgument, "101 shards");
  Dealt sites = Must(Deal(std::vector{7, 2, 7, 7}, 2, "column:site"));
  std::ranges::sort(sites[1]);
  CHECK(sites == Dealt{{1}, {0, 2, 3}});
  CHECK_ERROR(Deal(labels, 3, "column:site"), kInvalidArgument, "'site' gives 10 clients");
}

TEST_CASE("labels of any form become classes to deal by") {
  using Classes = std::vector<int32_t>;
  CHECK(Must(ClassesOfLabels(Tensor::Vector<int64_t>({9, -4, 9, 5}))) == Classes{2, 0, 2, 1});
  CHECK(Must(ClassesOfLabels(Must(Tensor::Vector({0.F, 1.F, 1.F, 0.F}).Reshaped({2, 2})))) ==
        Classes{1, 0});
  std::vector<double> measured;
  for (int i = 0; i < 100; ++i) measured.push_back(std::exp(0.1 * (99 - i)));
  const Classes deciles = Must(ClassesOfLabels(Tensor::Vector<double>(measured)));
  for (int i = 0; i < 100; ++i) CHECK(deciles[i] == (99 - i) / 10);
  CHECK_ERROR(ClassesOfLabels(Tensor::Vector({1.F, NAN})), kInvalidArgument, "row 1 is NaN");
  CHECK_ERROR(ClassesOfLabels(Must(Tensor::Vector({1, 1}).Reshaped({1, 2}))), kInvalidArgument,
              "not one-hot");
}

TEST_CASE("cohorts are distinct clients, drawn evenly") {
  std::vector<int> turns(10);
  for (int round = 0; round < 2000; ++round) {
    const std::vector<int64_t> cohort = Must(SampleCohort(10, 3, 1, round));
    REQUIRE(std::set(cohort.begin(), cohort.end()).size() == 3);
    for (const int64_t client : cohort) ++turns.at(client);
  }
  for (const int count : turns) CHECK(count == Approx(600).margin(80));
  CHECK(Must(SampleCohort(1000, 5, 1, 0)) != Must(SampleCohort(1000, 5, 2, 0)));
}

std::string Npy(std::string_view descriptor, std::string_view shape, std::string_view content,
                std::string_view fortran = "False") {
  const std::string header = Concat("{'descr': '", descriptor, "', 'fortran_order': ", fortran,
                                    ", 'shape': (", shape, "), }\n");
  return Concat("\x93NUMPY\x01\0"s, static_cast<char>(header.size()), '\0', header, content);
}

TEST_CASE("the file resolver reads what a type describes, under its root") {
  const ScratchFolder folder;
  WriteBytes(folder / "root/ann/z.npy", Npy("<i2", "3,", "\1\0\2\0\3\0"s));
  Must(WriteIdx(Tensor::Vector({0.5F, 1.5F, 2.5F}), folder / "root/ann/a"));
  Must(WriteIdx(Tensor::Scalar(7), folder / "secret"));
  fs::create_symlink(folder / "secret", folder / "root/link");
  const auto resolver = MakeFileResolver(folder / "root");
  const auto resolve = [&](const std::string& uri, std::string_view type) {
    return resolver->Resolve({.uri = uri}, Must(Type::Parse(type)), {});
  };
  const auto elements = [&](const std::string& uri, std::string_view type) {
    return Join(Must(ReadSequence(Must(resolve(uri, type)).sequence(), 9)), " ");
  };
  CHECK(Must(resolve("ann", "<z=int16[3],a=float32[?]>")).ToString() ==
        "<z=[1,2,3],a=[0.5,1.5,2.5]>");
  CHECK(elements("ann", "<z=int16,a=float32>*") == "<z=1,a=0.5> <z=2,a=1.5> <z=3,a=2.5>");
  CHECK(elements("ann/z#batch=2", "int16[?]*") == "[1,2] [3]");
  CHECK(resolver->Holds({.uri = "ann#batch=2"}));
  CHECK(resolver->Holds({.uri = "ann/z"}));
  CHECK_FALSE(resolver->Holds({.uri = "bob"}));
  CHECK_FALSE(MakeFileResolver("")->Holds({.uri = "ann"}));

  CHECK_ERROR(resolve("bob", "int32"), kNotFound, "bob");
  CHECK_ERROR(resolve("ann/z", "int32[3]"), kInvalidArgument, "int32[3]", "int16[3]", "ann/z");
  CHECK_ERROR(resolve("ann/z#batch=0", "int16[?]*"), kInvalidArgument, "batch size");
  CHECK_ERROR(resolve("../secret", "int32"), kPermissionDenied);
  CHECK_ERROR(resolve("link", "int32"), kPermissionDenied);
  CHECK_ERROR(resolve(folder / "secret", "int32"), kPermissionDenied);
  const Type escaping = Type::Tuple({Type::Tensor(DType::kInt32)}, {"../../secret"});
  CHECK_ERROR(resolver->Resolve({.uri = "ann"}, escaping, {}), kPermissionDenied);

  const auto npy = [&](std::string_view bytes) {
    WriteBytes(folder / "root/bad.npy", bytes);
    return resolve("bad", "int16[?]");
  };
  CHECK_ERROR(npy(Npy("<i2", "3,", "\1\0"s)), kDataLoss, "int16[3]", "2 bytes");
  CHECK(Must(npy(Npy(">i2", "1,", "\1\0"s))).ToString() == "[256]");
  CHECK_ERROR(npy(Npy("<M8[s]", "1,", "\1\0"s)), kInvalidArgument, "<M8[s]");
  WriteBytes(folder / "root/columns.npy", Npy("|u1", "2, 1, 3", "\1\4\2\5\3\6", "True"));
  CHECK(Must(resolve("columns", "uint8[2,1,3]")).ToString() == "[[[1,2,3]],[[4,5,6]]]");
  CHECK_ERROR(npy(Npy("<i2", "1,", "").substr(0, 20)), kDataLoss, "truncated");
}

}  // namespace
}  // namespace muster::testing
