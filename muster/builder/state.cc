#include "muster/builder/state.h"

#include "muster/builder/internal/operands.h"
#include "muster/engine/support/resource_names.h"

namespace muster {
namespace {

using internal::LeavesOf;
using internal::OpenBody;

Expr EmitEffect(std::string_view op, const std::vector<Expr>& inputs, Attrs attrs,
                const Type& result = Type()) {
  return internal::Emit(op, inputs, std::move(attrs), result, internal::Purity::kEffect);
}

Expr MakeVariable(const Expr& initial) {
  MUSTER_RETURN_IF_ERROR(internal::CheckTensor("Variable", initial, internal::kAnyDType));
  return EmitEffect("VarHandleOp", {},
                    {{"dtype", initial.dtype()},
                     {"shape", initial.shape()},
                     {"container", internal::kPerCallContainer},
                     {"shared_name", OpenBody::UniqueName("variable")}},
                    Type::Tensor(DType::kResource));
}

Expr MakeSharedVariables(std::string_view name, const Type& type) {
  MUSTER_RETURN_IF_ERROR(type.Validate());
  MUSTER_RETURN_IF_ERROR(internal::CheckLeaves("Variable", type, internal::kAnyDType));
  std::vector<Expr> handles;
  for (const Type& leaf : type.Leaves()) {
    const bool numbered = type.is_tuple() && !name.empty();
    handles.push_back(internal::EmitSharedHandle(
        "VarHandleOp", numbered ? Concat(name, "/", handles.size()) : std::string(name),
        {{"dtype", leaf.dtype()}, {"shape", leaf.shape()}}));
  }
  return internal::FromLeaves(type, handles);
}

// Runs `op` on each handle and the matching leaf of the value.
void Update(std::string_view op, const Expr& handles, const Expr& value) {
  internal::ZipLeaves(op, handles, value, [&](const Expr& handle, const Expr& leaf) {
    return EmitEffect(op, {handle, leaf}, {{"dtype", leaf.dtype()}});
  });
}

Attr DTypesOf(const Type& type) {
  std::vector<Attr> dtypes;
  for (const Type& leaf : type.Leaves()) dtypes.emplace_back(internal::GraphDType(leaf));
  return dtypes;
}

Expr MakeQueue(const Type& element, int64_t capacity, std::optional<std::string_view> name) {
  MUSTER_RETURN_IF_ERROR(internal::CheckKnownLeaves("Queue", element, internal::kAnyDType));
  std::vector<PartialShape> shapes;
  for (const Type& leaf : element.Leaves()) shapes.push_back(leaf.shape());
  if (shapes.empty() || capacity < 1 || !std::in_range<int32_t>(capacity)) {
    return InvalidArgument("Queue: cannot hold ", capacity, " elements of type ", element);
  }
  Attrs attrs = {
      {"component_types", DTypesOf(element)}, {"shapes", shapes}, {"capacity", capacity}};
  if (name) return internal::EmitSharedHandle("FIFOQueueV2", *name, std::move(attrs));
  attrs["container"] = internal::kPerCallContainer;
  attrs["shared_name"] = OpenBody::UniqueName("queue");
  return EmitEffect("FIFOQueueV2", {}, std::move(attrs), Type::Tensor(DType::kResource));
}

}  // namespace

Variable::Variable(const Expr& initial)
    : type_(initial.type()), handles_(MapLeaves(initial, MakeVariable)) {
  Assign(initial);
}

Variable Variable::Shared(std::string_view name, const Type& type) {
  return {type, MakeSharedVariables(name, type)};
}

Expr Variable::IsInitialized() const {
  std::optional<Expr> all;
  for (const Expr& handle : LeavesOf(handles_)) {
    const Expr one = EmitEffect("VarIsInitializedOp", {handle}, {}, Type::Tensor(DType::kBool));
    all = all ? *all && one : one;
  }
  return all.value_or(Expr(true));
}

Expr Variable::Read() const {
  if (!handles_.ok()) return handles_;
  std::vector<Expr> leaves = LeavesOf(handles_);
  const std::vector<Type> types = type_.Leaves();
  for (size_t i = 0; i < leaves.size(); ++i) {
    leaves[i] = EmitEffect("ReadVariableOp", {leaves[i]}, {{"dtype", types[i].dtype()}}, types[i]);
  }
  return internal::FromLeaves(type_, leaves);
}

void Variable::Assign(const Expr& value) const {
  Update("AssignVariableOp", handles_, internal::Conform("Assign", "the value", value, type_));
}

void Variable::AssignAdd(const Expr& amount) const {
  const absl::Status numeric = internal::CheckLeaves("AssignAdd", type_, internal::kNumericDType);
  Update("AssignAddVariableOp", handles_,
         numeric.ok() ? internal::Conform("AssignAdd", "the amount", amount, type_) : numeric);
}

Queue::Queue(const Type& element, int64_t capacity)
    : element_(element), handle_(MakeQueue(element, capacity, std::nullopt)) {}

Queue Queue::Shared(std::string_view name, const Type& element, int64_t capacity) {
  return {MakeQueue(element, capacity, name), element};
}

void Queue::Enqueue(const Expr& element) const {
  EmitEffect("QueueEnqueueV2",
             {handle_, internal::Conform("Enqueue", "the element", element, element_)},
             {{"Tcomponents", DTypesOf(element_)}});
}

Expr Queue::Dequeue() const {
  return EmitEffect("QueueDequeueV2", {handle_}, {{"component_types", DTypesOf(element_)}},
                    element_);
}

void Queue::EnqueueMany(const Expr& elements) const {
  const Type stacked = internal::Stacked(element_, PartialShape::kUnknown);
  EmitEffect("QueueEnqueueManyV2",
             {handle_, internal::Conform("EnqueueMany", "the elements", elements, stacked)},
             {{"Tcomponents", DTypesOf(element_)}});
}

Expr Queue::DequeueMany(int count) const {
  if (count < 0) return InvalidArgument("DequeueMany: the count is ", count);
  return EmitEffect("QueueDequeueManyV2", {handle_, count},
                    {{"component_types", DTypesOf(element_)}}, internal::Stacked(element_, count));
}

Expr Queue::Size() const {
  return EmitEffect("QueueSizeV2", {handle_}, {}, Type::Tensor(DType::kInt32));
}

void Queue::Close() const { EmitEffect("QueueCloseV2", {handle_}, {}); }

}  // namespace muster
