// Spoils the inputs and attributes of the oracle's cases. A kernel may answer or refuse, and must
// not crash, hang, throw or overwrite an input. MUSTER_SPOIL_ROUNDS asks for more tries a case.

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <thread>

#include "absl/time/clock.h"
#include "muster/base/limits.h"
#include "muster/kernels/standard_ops.h"
#include "tests/kernels/golden.h"
#include "tests/kernels/spoiler.h"
#include "tests/kernels/watched_ops.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

// The sanitizers reserve more memory than any limit would allow, so their builds try no huge sizes.
#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
constexpr bool kTriesHugeSizes = false;
#else
constexpr bool kTriesHugeSizes = true;
#endif

// While it lives, an allocation of gigabytes fails at once.
class MemoryLimit {
 public:
  MemoryLimit() {
    REQUIRE(getrlimit(RLIMIT_DATA, &original_) == 0);
    std::ifstream statm("/proc/self/statm");
    rlim_t data_pages = 0;
    for (int field = 0; field < 6; ++field) statm >> data_pages;
    rlimit lowered = original_;
    lowered.rlim_cur = std::min(data_pages * getpagesize() + (rlim_t{256} << 20), lowered.rlim_cur);
    if (kTriesHugeSizes) {
      REQUIRE(setrlimit(RLIMIT_DATA, &lowered) == 0);
    } else {
      REQUIRE(SetLimits({.max_tensor_bytes = 64 << 20}).ok());
    }
  }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit() {
    setrlimit(RLIMIT_DATA, &original_);
    SetLimits({}).IgnoreError();
  }

 private:
  rlimit original_{};
};

// A spoiled graph may have a loop with no end, which is no fault of a kernel. Such a run is told
// from a hang by its progress: it is stopped once it has completed this many kernels, which is
// more than any unspoiled case does.
constexpr int64_t kMostKernelRuns = 5'000;

// A run that neither ends nor reaches that count in this time has hung. Cases take milliseconds.
constexpr absl::Duration kHangTimeout = absl::Minutes(1);

enum class Outcome : uint8_t { kAnswered, kRefused, kEndlessLoop };

// Runs cases one at a time, on the calling thread.
class GuardedRunner {
 public:
  explicit GuardedRunner(EngineOptions options) : engine_(WithCountedKernels(std::move(options))) {}

  // Fails if a kernel hangs, throws, leaves an output unset or overwrites an input.
  absl::StatusOr<Outcome> Run(const GoldenCase& golden, absl::Duration timeout = kHangTimeout) {
    const std::vector<Tensor> originals = DeepCopies(golden.inputs);
    kernel_runs_ = 0;
    cancel_ = CancelSource({}, absl::Now() + timeout);
    const absl::Status status = golden.Run(engine_, golden.inputs, cancel_.token()).status();
    if (absl::IsDeadlineExceeded(cancel_.token().status())) {
      return absl::DeadlineExceededError(Concat("it hung, after ", kernel_runs_, " kernels"));
    }
    if (golden.inputs != originals) return absl::DataLossError("an input was overwritten");
    if (absl::IsInternal(status)) return status;
    if (kernel_runs_ >= kMostKernelRuns) return Outcome::kEndlessLoop;
    return status.ok() ? Outcome::kAnswered : Outcome::kRefused;
  }

 private:
  EngineOptions WithCountedKernels(EngineOptions options) {
    const auto count = [this](const std::string& /*op*/) {
      if (++kernel_runs_ == kMostKernelRuns) cancel_.Cancel();
    };
    options.ops = Watched(*options.ops, {.on_success = count});
    return options;
  }

  int64_t kernel_runs_ = 0;
  CancelSource cancel_;
  internal::Engine engine_;
};

// What the outcome is, or kRefused after reporting the fault.
Outcome CheckSurvives(GuardedRunner& runner, const GoldenCase& golden) {
  const absl::StatusOr<Outcome> outcome = runner.Run(golden);
  if (!outcome.ok()) FAIL_CHECK(golden.Describe() << "\n" << outcome.status().ToString());
  return outcome.value_or(Outcome::kRefused);
}

TEST_CASE("kernels survive bad inputs and attributes", "[bad input]") {
  const char* const asked = std::getenv("MUSTER_SPOIL_ROUNDS");
  const int rounds = asked != nullptr ? std::stoi(asked) : 8;
  for (const std::string& family : GoldenFamilies()) {
    DYNAMIC_SECTION(family) {
      GuardedRunner runner(GoldenEngineOptions());
      const std::vector<GoldenCase> cases = ReadGoldenCases(family);
      // If the count could stop a sound case, its spoiled forms would not be tried to their ends.
      for (const GoldenCase& golden : cases) {
        INFO(golden.name);
        CHECK(CheckSurvives(runner, golden) != Outcome::kEndlessLoop);
      }
      const MemoryLimit limit;
      for (int round = 0; round < rounds; ++round) {
        Spoiler spoiler(round, kTriesHugeSizes);
        for (const GoldenCase& golden : cases) CheckSurvives(runner, spoiler.Spoil(golden));
      }
    }
  }
}

TEST_CASE("the test of bad inputs fails for a kernel that misbehaves", "[bad input]") {
  const auto fault_of = [](Kernel kernel, absl::Duration timeout) {
    auto ops = std::make_shared<OpTable>(*StandardOps());
    ops->Add("Faulty", "x -> y", std::move(kernel));
    const GoldenCase golden{.graph = Graph({{.name = "x", .op = "Placeholder"},
                                            {.name = "y", .op = "Faulty", .inputs = {"x"}}}),
                            .feeds = {"x"},
                            .inputs = {Must(Tensor::Zeros(DType::kFloat32, {100}))},
                            .fetches = {"y"}};
    return GuardedRunner({.ops = ops}).Run(golden, timeout).status().code();
  };
  const Kernel hangs = [](KernelContext& context) {
    while (context.CheckCancelled().ok()) std::this_thread::yield();
    return context.CheckCancelled();
  };
  const Kernel throws = [](KernelContext&) -> absl::Status { throw std::logic_error("faulty"); };
  const Kernel overwrites = [](KernelContext& context) {
    *const_cast<float*>(&context.input(0).data<float>()[0]) = 1;
    return InvalidArgument("refused, but too late");
  };
  CHECK(fault_of(hangs, absl::Milliseconds(10)) == absl::StatusCode::kDeadlineExceeded);
  CHECK(fault_of(throws, kHangTimeout) == absl::StatusCode::kInternal);
  CHECK(fault_of(overwrites, kHangTimeout) == absl::StatusCode::kDataLoss);
}

}  // namespace
}  // namespace muster::testing
