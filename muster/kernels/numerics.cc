#include "muster/kernels/numerics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "muster/base/digest.h"
#include "muster/base/text.h"
#include "muster/engine/support/accelerator.h"
#include "muster/kernels/math/instruction_set.h"

namespace muster {
namespace {

// The math library is the host's, and its releases round differently. Its results are sampled
// because its version would also divide hosts whose results agree.
template <typename T>
void AddMathSamples(Digester& digester) {
  constexpr int kSamples = 512;
  for (int i = 1; i <= kSamples; ++i) {
    const T unit = static_cast<T>(i) / (kSamples + 1);
    const T x = 9 * unit;
    for (const T result :
         {std::exp(x),       std::expm1(unit), std::log(x),     std::log1p(x),
          std::pow(x, unit), std::sin(x),      std::cos(x),     std::tan(x),
          std::asin(unit),   std::acos(unit),  std::atan(x),    std::atan2(x, 1 - unit),
          std::sinh(x),      std::cosh(x),     std::tanh(unit), std::asinh(x),
          std::acosh(1 + x), std::atanh(unit), std::erf(unit),  std::erfc(x)}) {
      digester.AddNumber(std::bit_cast<uint64_t>(static_cast<double>(result)));
    }
  }
}

std::string FingerprintOfCode() {
  Digester digester;
  digester.AddText(MUSTER_VERSION);
  AddMathSamples<float>(digester);
  AddMathSamples<double>(digester);
  return digester.Finish().ToString().substr(0, 4);
}

}  // namespace

const std::string& NumericsClass() {
  // The kernels for AVX-512 give the bits of those for AVX2.
  const auto set = std::min(internal::UsableInstructionSet(), internal::InstructionSet::kAvx2);
  static const auto* const name =
      new std::string(Concat(internal::NameOf(set), "-", FingerprintOfCode()));
  return *name;
}

std::string NumericsClass(const Accelerator* device) {
  if (device == nullptr) return NumericsClass();
  return Concat(NumericsClass(), "+", device->settings().numerics);
}

bool IsNumericsOfDevice(std::string_view name) { return name.find('+') != std::string_view::npos; }

bool IsPreferredNumerics(std::string_view a, std::string_view b) {
  const auto rank = [](std::string_view name) {
    return std::pair(internal::FindInstructionSet(name.substr(0, name.find('-'))), name);
  };
  return rank(a) > rank(b);
}

absl::Status CheckMaxIsa() { return internal::ReadMaxIsa().status(); }

}  // namespace muster
