// Spoils the inputs and attributes of the oracle's cases. A kernel may answer or refuse, and must
// not crash, hang, throw or overwrite an input. MUSTER_SPOIL_ROUNDS asks for more tries a case.

#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "muster/base/limits.h"
#include "tests/kernels/golden.h"
#include "tests/kernels/spoiler.h"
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

void CheckSurvives(internal::Engine& engine, const GoldenCase& golden) {
  INFO(golden.Describe());
  const std::vector<Tensor> originals = DeepCopies(golden.inputs);
  // A graph's loop may have lost its end. A single op has no such excuse.
  const CancelToken cancel =
      golden.op.empty() ? CancelToken::After(absl::Milliseconds(20)) : CancelToken();
  const absl::Status status = golden.Run(engine, golden.inputs, cancel).status();
  INFO(status.ToString());
  CHECK((!absl::IsInternal(status) && golden.inputs == originals));
}

TEST_CASE("kernels survive bad inputs and attributes", "[bad input]") {
  const char* const asked = std::getenv("MUSTER_SPOIL_ROUNDS");
  const int rounds = asked != nullptr ? std::stoi(asked) : 8;
  for (const std::string& family : GoldenFamilies()) {
    DYNAMIC_SECTION(family) {
      internal::Engine engine(GoldenEngineOptions());
      const std::vector<GoldenCase> cases = ReadGoldenCases(family);
      const MemoryLimit limit;
      for (int round = 0; round < rounds; ++round) {
        Spoiler spoiler(round, kTriesHugeSizes);
        for (const GoldenCase& golden : cases) CheckSurvives(engine, spoiler.Spoil(golden));
      }
    }
  }
}

}  // namespace
}  // namespace muster::testing
