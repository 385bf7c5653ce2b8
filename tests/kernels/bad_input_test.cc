// Spoils the inputs and attributes of the oracle's cases. A kernel may answer or refuse, and must
// not crash, hang, throw or overwrite an input. MUSTER_SPOIL_ROUNDS asks for more tries a case.

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <random>

#include "muster/kernels/internal/elements.h"
#include "muster/kernels/math/cast.h"
#include "muster/values/internal/dispatch.h"
#include "tests/kernels/golden.h"
#include "tests/support/status.h"

namespace muster::testing {
namespace {

// The sanitizers reserve more memory than any limit would allow, so their builds try no huge sizes.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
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
    if (kTriesHugeSizes) REQUIRE(setrlimit(RLIMIT_DATA, &lowered) == 0);
  }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit() { setrlimit(RLIMIT_DATA, &original_); }

 private:
  rlimit original_{};
};

class Spoiler {
 public:
  explicit Spoiler(int round) : random_(round) {}

  // Changes one or two things.
  GoldenCase Spoil(GoldenCase golden) {
    for (int64_t changes = 1 + Below(2); changes > 0; --changes) {
      if (golden.inputs.empty() || Below(5) == 0) {
        SpoilAttr(golden);
      } else if (Below(10) == 0) {
        RetypeAllLikeFirst(golden.inputs);
      } else {
        Tensor& input = golden.inputs[Below(golden.inputs.size())];
        input = Below(8) == 0   ? Retyped(input, AnyDType())
                : Below(2) == 0 ? Resized(input)
                                : WithOddElement(input);
      }
    }
    return golden;
  }

 private:
  int64_t Below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
  DType AnyDType() { return kValueDTypes[Below(kValueDTypes.size())]; }

  template <typename T>
  T OddNumber() {
    using Limits = std::numeric_limits<T>;
    if (!kTriesHugeSizes || Below(2) == 0) return static_cast<T>(Below(12) - 4);
    const std::array<T, 5> extremes = {Limits::max(), Limits::lowest(), T(Limits::max() / 2),
                                       Limits::quiet_NaN(), Limits::infinity()};
    return extremes[Below(extremes.size())];
  }

  static Tensor Retyped(const Tensor& input, DType dtype) {
    return internal::Cast(input, dtype).value_or(Must(Tensor::Zeros(dtype, input.shape())));
  }

  void RetypeAllLikeFirst(std::vector<Tensor>& inputs) {
    const DType from = inputs[0].dtype();
    const DType to = AnyDType();
    for (Tensor& input : inputs) input = input.dtype() == from ? Retyped(input, to) : input;
  }

  // With an axis more, fewer, or of another size, or empty and yet huge. The elements repeat.
  Tensor Resized(const Tensor& input) {
    Shape shape = input.shape();
    if (shape.empty() || Below(4) == 0) {
      shape.insert(shape.begin() + Below(shape.size() + 1), Below(3));
    } else if (Below(3) == 0) {
      shape.erase(shape.begin() + Below(shape.size()));
    } else if (kTriesHugeSizes && Below(4) == 0) {
      shape[Below(shape.size())] = int64_t{1} << (Below(2) == 0 ? 40 : 58);
      shape[Below(shape.size())] = 0;
    } else {
      shape[Below(shape.size())] = Below(6);
    }
    Tensor resized = Tensor::Zeros(input.dtype(), shape).value_or(input);
    for (int64_t i = 0; i < resized.size() && input.size() > 0; ++i) {
      internal::CopyElements(input, i % input.size(), 1, resized, i);
    }
    return resized;
  }

  Tensor WithOddElement(Tensor input) {
    if (input.size() == 0) return input;
    input.MakeUnique();
    const int64_t at = Below(input.size());
    if (input.dtype() == DType::kString) {
      std::string& text = input.mutable_data<std::string>()[at];
      const int64_t place = Below(text.size() + 1);
      text.replace(place, Below(2) == 0 ? 1 : text.size(), 1, static_cast<char>(Below(256)));
    }
    internal::Dispatch(internal::kIntegers | internal::kWideFloats, input.dtype(),
                       [&]<typename T>() { input.mutable_data<T>()[at] = OddNumber<T>(); })
        .IgnoreError();
    return input;
  }

  Attr Spoiled(const Attr& attr) {
    if (attr.As<int64_t>() != nullptr) {
      return Below(2) == 0 ? OddNumber<int64_t>() : int64_t{OddNumber<int32_t>()};
    }
    if (const auto* flag = attr.As<bool>()) return !*flag;
    if (attr.As<DType>() != nullptr) return AnyDType();
    if (const auto* original = attr.As<std::vector<Attr>>(); original && !original->empty()) {
      std::vector<Attr> list = *original;
      const auto item = list.begin() + Below(list.size());
      *item = Spoiled(*item);
      if (Below(4) == 0) list.erase(item);
      return list;
    }
    return Below(2) == 0 ? Attr("") : attr;
  }

  void SpoilAttr(GoldenCase& golden) {
    std::vector<Node> nodes = golden.graph.nodes();
    Node& node = golden.op.empty() ? nodes[Below(nodes.size())] : nodes.back();
    if (node.attrs.empty()) return;
    auto& [name, attr] = *std::next(node.attrs.begin(), Below(node.attrs.size()));
    attr = Spoiled(attr);
    golden.name += Concat(" with a spoiled ", node.op, ".", name);
    golden.graph = Graph(std::move(nodes), golden.graph.functions(), golden.graph.producer());
  }

  std::mt19937_64 random_;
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
        Spoiler spoiler(round);
        for (const GoldenCase& golden : cases) CheckSurvives(engine, spoiler.Spoil(golden));
      }
    }
  }
}

}  // namespace
}  // namespace muster::testing
