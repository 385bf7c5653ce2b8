// What expressions are made of: a graph of operations, each tied to the body that made it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "muster/base/status.h"
#include "muster/builder/expr.h"

namespace muster::internal {

struct ControlFlow;
struct Operation;
using OperationPtr = std::shared_ptr<const Operation>;

// One result of an operation: anything but a tuple.
struct Wire {
  using Key = std::pair<const Operation*, int>;

  OperationPtr source;
  int index = 0;
  Type type;

  Key key() const { return {source.get(), index}; }
};

enum class Purity : uint8_t {
  kPure,
  kRandom,  // It runs anew with its body, if something reads it.
  kEffect,  // It always runs, after the effects that were written before it.
};

struct OperationSpec {
  // For a graph op.
  std::string op;
  Attrs attrs;
  std::vector<GraphFunction> library;
  std::string device;  // AddOperation sets it.
  bool raw = false;    // The user chose its attributes and types, so nothing may count on them.

  // Set instead for a step between graphs, such as a call of an intrinsic. It writes the step,
  // given what computes each input.
  std::function<Computation(std::span<const Computation>)> form;

  std::vector<Wire> inputs;
  // The constants that its bodies read. They are written into the bodies, and so are no inputs, but
  // the result depends on them.
  std::vector<Wire> constants;
  // Set for a branch, a loop or a call that a gradient can pass through.
  std::shared_ptr<const ControlFlow> control;
  // The outputs are its leaves.
  Type result;
  Purity purity = Purity::kPure;
};

// A spec with neither an op nor a form is a body's parameter.
struct Operation : OperationSpec {
  // The `body` of an operation on constants alone, which is written out wherever it is used.
  static constexpr uint64_t kAnyBody = 0;

  Operation(OperationSpec spec, uint64_t body);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation();  // Without recursion, so a chain may have any length.

  // The inputs, and then the constants.
  std::vector<Wire> operands() const;

  uint64_t order;  // Greater than that of each input.
  uint64_t body;
};

using PlainNumber = std::variant<int64_t, double>;

struct ExprState {
  static const ExprState& Of(const Expr& x) { return *x.state_; }
  Expr ToExpr() && { return Expr(std::make_shared<const ExprState>(std::move(*this))); }

  absl::Status status;
  Type type;
  Wire wire;                          // Unless it is a tuple, or has failed.
  std::vector<Expr> elements;         // If it is a tuple.
  std::optional<PlainNumber> number;  // If its dtype may still change.
};

// A body that is being traced on this thread, from construction to destruction.
class OpenBody {
 public:
  OpenBody();
  OpenBody(const OpenBody&) = delete;
  OpenBody& operator=(const OpenBody&) = delete;
  ~OpenBody();

  // Null outside Build.
  static OpenBody* Innermost();

  // Fails for a wire from a body that is not open on this thread.
  static absl::Status CheckVisible(std::span<const Wire> wires);

  // A name for a resource that no other in the outermost body has.
  static std::string UniqueName(std::string_view stem);

  const uint64_t id;
  absl::Status first_error;
  std::vector<OperationPtr> effects;

 private:
  OpenBody* outer_;
  int num_names_ = 0;
};

// The device that this thread's innermost DeviceScope names; empty outside one.
std::string& ScopedDevice();

// Adds an operation to the innermost body, and gives its result.
Expr AddOperation(OperationSpec spec);

// The same for a graph op that has the leaves of `inputs` as its inputs. If one of them has failed,
// so does the result.
Expr Emit(std::string_view op, const std::vector<Expr>& inputs, Attrs attrs, Type result,
          Purity purity = Purity::kPure);

// The handle of the variable, queue or iterator that `op` finds by its name. Outside any body it
// counts as a constant.
Expr EmitSharedHandle(std::string_view op, std::string_view name, Attrs attrs);

Expr FromWire(Wire wire);
Expr MakeTuple(std::vector<Expr> elements, Names names = {});

// Whatever is not a tuple, depth first. A failed expression is its own leaf.
std::vector<Expr> LeavesOf(const Expr& x);
std::vector<Wire> WiresOf(const Expr& x);

std::vector<Wire> Joined(std::vector<Wire> first, std::span<const Wire> second);

// The inverse of LeavesOf, with the structure and names of `type`.
Expr FromLeaves(const Type& type, std::span<const Expr> leaves);

// The same value, said to be of a type that has the same structure. Nothing is checked.
Expr Retype(const Expr& x, const Type& type);

// `x`, or if it is a plain number and `dtype` is numeric, that number in `dtype`.
Expr Adopt(std::string_view op, const Expr& x, DType dtype);

// `x` as a value of `type`, whose dtypes its plain numbers adopt. Fails, calling it `role`, unless
// it is assignable.
Expr Conform(std::string_view op, std::string_view role, const Expr& x, const Type& type);

// The value of a constant; otherwise null.
const Tensor* ConstantValue(const Expr& x);

// The dtype that stands for a tensor or a sequence in a graph.
DType GraphDType(const Type& leaf);

// The operations that `roots` need, themselves included, in order. The search stops at the wires
// for which `is_boundary` holds, and lists each of those once.
struct Ancestry {
  std::vector<OperationPtr> operations;
  std::vector<Wire> boundary;
};
enum class Follow : uint8_t { kInputs, kOperands };
Ancestry FindAncestry(std::span<const Wire> results, std::span<const OperationPtr> effects,
                      const std::function<bool(const Wire&)>& is_boundary,
                      Follow follow = Follow::kInputs);

}  // namespace muster::internal
