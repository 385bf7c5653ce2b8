// Each method runs a small graph on the state that the server's functions run on.

#include "muster/serving/shared.h"

#include "muster/builder/build.h"
#include "muster/serving/batching/rows.h"
#include "muster/serving/internal/runtime.h"

namespace muster::serving {

struct SharedVariable::Parts {
  std::shared_ptr<internal::Runtime> runtime;
  Variable variable;
  Computation read;
  Computation assign;
};

absl::StatusOr<SharedVariable> SharedVariable::Make(std::shared_ptr<internal::Runtime> runtime,
                                                    std::string_view name, Value initial) {
  MUSTER_ASSIGN_OR_RETURN(const Type type, initial.GetType());
  const Variable variable = Variable::Shared(std::string(name), type);
  MUSTER_ASSIGN_OR_RETURN(const Computation read, Build([&] { return variable.Read(); }));
  MUSTER_ASSIGN_OR_RETURN(const Computation assign,
                          Build(type, [&](const Expr& value) { variable.Assign(value); }));
  MUSTER_RETURN_IF_ERROR(runtime->ClaimName(name));
  MUSTER_RETURN_IF_ERROR(runtime->RunForHost(assign, std::move(initial)).status());
  return SharedVariable(std::make_shared<Parts>(Parts{std::move(runtime), variable, read, assign}));
}

absl::StatusOr<Value> SharedVariable::Read() const {
  return parts_->runtime->RunForHost(parts_->read, std::nullopt);
}

absl::Status SharedVariable::Assign(Value value) const {
  return parts_->runtime->RunForHost(parts_->assign, std::move(value)).status();
}

const Variable& SharedVariable::InGraph() const { return parts_->variable; }

struct SharedQueue::Parts {
  std::shared_ptr<internal::Runtime> runtime;
  Queue queue;
  Computation enqueue;
  Computation enqueue_many;
  Computation dequeue;
  Computation size;
  Computation close;
};

absl::StatusOr<SharedQueue> SharedQueue::Make(std::shared_ptr<internal::Runtime> runtime,
                                              std::string_view name, const Type& element,
                                              int64_t capacity) {
  const Queue queue = Queue::Shared(std::string(name), element, capacity);
  MUSTER_ASSIGN_OR_RETURN(const Computation size, Build([&] { return queue.Size(); }));
  MUSTER_ASSIGN_OR_RETURN(const Computation enqueue,
                          Build(element, [&](const Expr& one) { queue.Enqueue(one); }));
  MUSTER_ASSIGN_OR_RETURN(
      const Computation enqueue_many,
      Build(internal::StackedType(element), [&](const Expr& many) { queue.EnqueueMany(many); }));
  MUSTER_ASSIGN_OR_RETURN(const Computation dequeue, Build([&] { return queue.Dequeue(); }));
  MUSTER_ASSIGN_OR_RETURN(const Computation close, Build([&] { queue.Close(); }));
  MUSTER_RETURN_IF_ERROR(runtime->ClaimName(name));
  MUSTER_RETURN_IF_ERROR(runtime->RunForHost(size, std::nullopt).status());
  return SharedQueue(std::make_shared<Parts>(
      Parts{std::move(runtime), queue, enqueue, enqueue_many, dequeue, size, close}));
}

absl::Status SharedQueue::Enqueue(Value element, const CancelToken& cancel) const {
  return parts_->runtime->RunForHost(parts_->enqueue, std::move(element), cancel).status();
}

absl::StatusOr<Value> SharedQueue::Dequeue(const CancelToken& cancel) const {
  return parts_->runtime->RunForHost(parts_->dequeue, std::nullopt, cancel);
}

absl::Status SharedQueue::EnqueueMany(Value elements, const CancelToken& cancel) const {
  return parts_->runtime->RunForHost(parts_->enqueue_many, std::move(elements), cancel).status();
}

absl::StatusOr<Value> SharedQueue::DequeueMany(int count, const CancelToken& cancel) const {
  MUSTER_ASSIGN_OR_RETURN(const Computation dequeue_many,
                          Build([&] { return parts_->queue.DequeueMany(count); }));
  return parts_->runtime->RunForHost(dequeue_many, std::nullopt, cancel);
}

absl::StatusOr<int64_t> SharedQueue::Size() const {
  MUSTER_ASSIGN_OR_RETURN(const Value size,
                          parts_->runtime->RunForHost(parts_->size, std::nullopt));
  return size.tensor().scalar<int32_t>();
}

absl::Status SharedQueue::Close() const {
  return parts_->runtime->RunForHost(parts_->close, std::nullopt).status();
}

const Queue& SharedQueue::InGraph() const { return parts_->queue; }

}  // namespace muster::serving
