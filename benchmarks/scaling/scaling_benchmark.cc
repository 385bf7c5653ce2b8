// How time and memory grow when one size is made ten times larger. Each run has a process of its
// own, and what the smallest run costs is taken off the others.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <vector>

#include "muster/base/text.h"
#include "muster/builder/builder.h"
#include "muster/executors/context.h"
#include "muster/service/remote.h"
#include "muster/service/server.h"

namespace muster::benchmarks {
namespace {

void Require(const Value& got, int64_t expected) {
  if (got.ToString() != Concat(expected)) std::abort();
}

// Encodes it, sends it, and runs it on a server in this process.
Value CallRemotely(const Computation& function, Value argument, int64_t clients = 1) {
  const auto server = Server::Start(MakeLocalExecutorFactory().value()).value();
  const Context context(MakeRemoteExecutorFactory(server->address()).value());
  return context.Invoke(function, std::move(argument), {.num_clients = clients}).value();
}

void Clients(int64_t count) {
  const auto sum = [](const Expr& x) {
    return FederatedSum(FederatedMap(x, [](const Expr& member) { return member + 1; }));
  };
  const Value ones = Value::AtClients(std::vector<Value>(count, 1));
  Require(CallRemotely(Build("{int32}@CLIENTS", sum).value(), ones, count).members()[0], 2 * count);
}

void GraphNodes(int64_t count) {
  const auto add_up = [&](const Expr& x) {
    Expr sum = x;
    for (int64_t i = 1; i < count; ++i) sum = sum + x;
    return sum;
  };
  Require(CallRemotely(Build("int32", add_up).value(), 1), count);
}

void TupleElements(int64_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (int64_t i = 0; i < count; ++i) names.push_back(Concat("e", i));
  const Value tuple = Value::Tuple(std::vector<Value>(count, 1), Names(std::move(names)));
  const auto add_one = [&](const Expr& x) {
    std::vector<Field> elements;
    elements.reserve(count);
    for (int64_t i = 0; i < count; ++i) elements.emplace_back(x[Concat("e", i)] + 1);
    return Tuple(elements);
  };
  Require(CallRemotely(Build(tuple.GetType().value(), add_one).value(), tuple)[count - 1], 2);
}

// Each step of a federated computation is a local of its block.
void BlockLocals(int64_t count) {
  const Computation next = Build("int32", [](const Expr& x) { return x + 1; }).value();
  const auto steps = [&](Expr x) {
    for (int64_t i = 0; i < count; ++i)
      x = FederatedMap(x, [&](const Expr& n) { return Call(next, n); });
    return x;
  };
  Require(CallRemotely(Build("int32@SERVER", steps).value(), Value::AtServer(0)).members()[0],
          count);
}

void Sessions(int64_t count) {
  const auto server =
      Server::Start(MakeLocalExecutorFactory().value(), {.max_sessions = 1 << 20}).value();
  std::vector<std::shared_ptr<Executor>> drivers;
  for (int64_t i = 0; i < count; ++i) {
    const auto& driver = drivers.emplace_back(MakeRemoteExecutor(server->address()).value());
    Require(driver->Compute(driver->CreateValue(7)).Wait().value(), 7);
  }
}

std::string CsvPath(int64_t rows) {
  return std::filesystem::temp_directory_path() /
         Concat("muster_scaling_", getpgrp(), "_", rows, ".csv");
}

void WriteCsv(int64_t rows) {
  std::ofstream out(CsvPath(rows));
  std::minstd_rand random(1);
  out << "site,a,b,c,d,label\n";
  for (int64_t row = 0; row < rows; ++row) {
    out << row % 10;
    for (int column = 0; column < 4; ++column) out << ',' << random() % 1000 << ".5";
    out << ',' << random() % 3 << '\n';
  }
}

void CsvRows(int64_t rows) {
  if (std::freopen("/dev/null", "w", stdout) == nullptr) std::abort();
  if (std::freopen("/dev/null", "w", stderr) == nullptr) std::abort();
  execl(MUSTER_PROGRAM, "muster", "train", "--data", CsvPath(rows).c_str(), "--label-column=label",
        "--client-column=site", "--model=softmax", "--rounds=1", nullptr);
  std::abort();
}

struct Cost {
  double seconds = 1e9;  // Of the processor.
  double mebibytes = 1e9;
};

// The least of three runs.
Cost Measure(void (*work)(int64_t), int64_t size) {
  Cost least;
  if (work == CsvRows) WriteCsv(size);
  for (int run = 0; run < 3; ++run) {
    if (fork() == 0) {
      work(size);
      std::_Exit(0);
    }
    int status = 0;
    rusage usage{};
    if (wait3(&status, 0, &usage) < 0 || status != 0) std::abort();
    const absl::Duration spent =
        absl::DurationFromTimeval(usage.ru_utime) + absl::DurationFromTimeval(usage.ru_stime);
    least.seconds = std::min(least.seconds, absl::ToDoubleSeconds(spent));
    least.mebibytes = std::min(least.mebibytes, static_cast<double>(usage.ru_maxrss) / 1024);
  }
  if (work == CsvRows) std::filesystem::remove(CsvPath(size));
  return least;
}

void Compare(const char* name, void (*work)(int64_t), int64_t usual) {
  const Cost base = Measure(work, std::max<int64_t>(1, usual / 100));
  const Cost small = Measure(work, usual);
  const Cost large = Measure(work, 10 * usual);
  const auto growth = [&](double Cost::* of) {
    return (large.*of - base.*of) / (small.*of - base.*of);
  };
  std::printf("| %s | %ld | %.2f s, %.0f MiB | %.2f s, %.0f MiB | %.1f | %.1f |\n", name, usual,
              small.seconds, small.mebibytes, large.seconds, large.mebibytes,
              growth(&Cost::seconds), growth(&Cost::mebibytes));
  std::fflush(stdout);
}

}  // namespace
}  // namespace muster::benchmarks

int main() {
  using namespace muster::benchmarks;
  std::puts(
      "| Size | Usual | At that | At ten times | Time grows | Memory grows "
      "|\n|---|---|---|---|---|---|");
  std::fflush(stdout);
  Compare("Clients", Clients, 20'000);
  Compare("Graph nodes", GraphNodes, 10'000);
  Compare("Tuple elements", TupleElements, 3'000);
  Compare("Block locals", BlockLocals, 5'000);
  Compare("Sessions", Sessions, 40);
  Compare("CSV rows", CsvRows, 100'000);
}
