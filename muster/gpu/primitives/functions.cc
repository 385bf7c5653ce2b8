#include "muster/gpu/primitives/functions.h"

#include <algorithm>

namespace muster::gpu {
namespace {

using enum Function;

// A function that the math libraries of OpenCL and CUDA both have.
constexpr FunctionInfo Library(Function function, std::string_view call) {
  const int arity = call.find("$1") == std::string_view::npos ? 1 : 2;
  return {function, call.substr(0, call.find('(')), arity, call, "", false, true};
}

// Division tests its divisor first, since a processor traps on zero and on the lowest value over
// -1.
constexpr FunctionInfo kFunctions[] = {
    {kNeg, "neg", 1, "-$0", "0 - ($U)$0"},
    {kAbs, "abs", 1, "fabs($0)", "$0 > 0 ? ($U)$0 : 0 - ($U)$0"},
    {kFloor, "floor", 1, "floor($0)"},
    {kCeil, "ceil", 1, "ceil($0)"},
    {kRound, "round", 1, "rint($0)"},
    Library(kSqrt, "sqrt($0)"),
    Library(kExp, "exp($0)"),
    Library(kExpm1, "expm1($0)"),
    Library(kLog, "log($0)"),
    Library(kLog1p, "log1p($0)"),
    Library(kSin, "sin($0)"),
    Library(kCos, "cos($0)"),
    Library(kTanh, "tanh($0)"),
    Library(kErf, "erf($0)"),
    Library(kErfc, "erfc($0)"),
    Library(kPow, "pow($0, $1)"),
    Library(kAtan2, "atan2($0, $1)"),
    {kNot, "not", 1, "", "$0 ^ $M", true},
    {kAdd, "add", 2, "$0 + $1", "($U)$0 + ($U)$1"},
    {kSub, "sub", 2, "$0 - $1", "($U)$0 - ($U)$1"},
    {kMul, "mul", 2, "$0 * $1", "($U)$0 * ($U)$1"},
    {kDiv, "div", 2, "$0 / $1", "$1 == 0 ? 0 : $S && $1 == $M ? 0 - ($U)$0 : ($U)($0 / $1)", false,
     true},
    {kRem, "rem", 2, "fmod($0, $1)", "$1 == 0 || ($S && $1 == $M) ? 0 : $0 % $1", false, true},
    {kMax, "max", 2, "$0 > $1 || $0 != $0 ? $0 : $1", "$0 > $1 ? $0 : $1", true},
    {kMin, "min", 2, "$0 < $1 || $0 != $0 ? $0 : $1", "$0 < $1 ? $0 : $1", true},
    {kEqual, "equal", 2, "$0 == $1", "$0 == $1", true},
    {kLess, "less", 2, "$0 < $1", "$0 < $1", true},
    {kLessEqual, "less_equal", 2, "$0 <= $1", "$0 <= $1", true},
    {kAnd, "and", 2, "", "$0 & $1", true},
    {kOr, "or", 2, "", "$0 | $1", true},
    {kXor, "xor", 2, "", "$0 ^ $1", true},
    {kShiftLeft, "shift_left", 2, "", "($U)$0 << ($1 > $W ? $W : $1 > 0 ? $1 : 0)"},
    {kShiftRight, "shift_right", 2, "", "$0 >> ($1 > $W ? $W : $1 > 0 ? $1 : 0)"},
    {kSelect, "select", 3, "$0 ? $1 : $2", "$0 ? $1 : $2", true},
};

}  // namespace

bool FunctionInfo::Takes(DType dtype) const {
  if (dtype == DType::kBool) return takes_bools;
  return !(IsFloating(dtype) ? of_floats : of_integers).empty();
}

const FunctionInfo& InfoOf(Function function) {
  return *std::ranges::find(kFunctions, function, &FunctionInfo::function);
}

}  // namespace muster::gpu
