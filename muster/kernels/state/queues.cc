// Queues. In a run that shares its state, ops wait, and are served in the order in which they came.
// In any other run nothing can end a wait, so an op that would wait fails.
#include <algorithm>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/shared_state.h"
#include "muster/kernels/array/pad.h"
#include "muster/kernels/random/streams.h"
#include "muster/kernels/state/state_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"
#include "muster/kernels/support/handles.h"

namespace muster::internal {
namespace {

// The capacity of a queue that states none, or a larger one.
constexpr int64_t kMaxCapacity = 1 << 24;

// A padding queue is first in, first out, and pads the unknown sizes of a batch with zeros. The
// first component of a priority queue is an int64, and the lowest comes out first.
enum class Discipline : uint8_t { kFifo, kPadding, kPriority, kShuffle };

struct QueueType {
  Discipline discipline;
  std::vector<DType> dtypes;
  std::vector<PartialShape> shapes;  // Empty if elements may have any.
  int64_t capacity;
  int64_t reserve;  // How many elements must stay in it while it is open.
  friend bool operator==(const QueueType&, const QueueType&) = default;
};

using Element = std::vector<Tensor>;

struct Queue final : NamedObject {
  int64_t size() const { return std::ssize(elements); }

  // Whether nothing more will ever be added.
  bool sealed() const { return closed && adders.empty(); }
  int64_t available() const { return size() - (sealed() ? 0 : type.reserve); }

  bool CanWait(const RunContext& run) const { return run.site.shared != nullptr && !per_call; }

  void WakeFirstInLine() {
    if (!adders.empty()) adders.front().WakeAll();
    if (!takers.empty()) takers.front().WakeAll();
  }

  void Push(Element element) {
    auto place = elements.end();
    if (type.discipline == Discipline::kPriority) {
      const auto priority = [](const Element& held) { return held[0].scalar<int64_t>(); };
      place = std::ranges::upper_bound(elements, priority(element), {}, priority);
    }
    elements.insert(place, std::move(element));
  }

  // Puts back, in their old order, elements that were taken.
  void Restore(std::vector<Element> taken) {
    if (type.discipline == Discipline::kPriority) {
      for (Element& element : taken) Push(std::move(element));
    } else {
      std::move(taken.rbegin(), taken.rend(), std::front_inserter(elements));
    }
  }

  Element Pop() {
    if (shuffler) {
      // The last element fills the gap, as in TensorFlow, so that a seed gives its order.
      std::swap(elements.back(), elements[shuffler->NextWord() % size()]);
      Element element = std::move(elements.back());
      elements.pop_back();
      return element;
    }
    Element element = std::move(elements.front());
    elements.pop_front();
    return element;
  }

  std::string name;
  QueueType type;
  std::optional<Philox> shuffler;
  std::deque<Element> elements;
  std::list<WaitList> adders;  // The ops in progress, each waiting on its own entry.
  std::list<WaitList> takers;
  bool per_call = false;
  bool closed = false;
  bool adders_cancelled = false;
};

// An op's place in one of a queue's two lines.
class Turn {
 public:
  Turn(Queue& queue, std::list<WaitList>& line)
      : queue_(queue), line_(line), place_(line.emplace(line.end())) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    line_.erase(place_);
    queue_.WakeFirstInLine();
  }

  bool first() const { return place_ == line_.begin(); }
  absl::Status Wait(RunContext& run) { return place_->Wait(run); }

 private:
  Queue& queue_;
  std::list<WaitList>& line_;
  std::list<WaitList>::iterator place_;
};

absl::StatusOr<QueueType> ReadQueueType(NodeInfo& node, Discipline discipline) {
  const auto capacity = node.Get<int64_t>("capacity", -1);
  QueueType type = {.discipline = discipline,
                    .dtypes = node.Get<std::vector<DType>>("component_types", {}),
                    .shapes = node.Get<std::vector<PartialShape>>("shapes", {}),
                    .capacity = capacity < 0 ? kMaxCapacity : std::min(capacity, kMaxCapacity),
                    .reserve = node.Get<int64_t>("min_after_dequeue", 0)};
  if (discipline == Discipline::kPriority) {
    type.dtypes.insert(type.dtypes.begin(), DType::kInt64);
    if (!type.shapes.empty()) type.shapes.insert(type.shapes.begin(), PartialShape());
  }
  for (const PartialShape& shape : type.shapes) {
    if (!shape.has_rank() ||
        (discipline != Discipline::kPadding && !shape.sizes().ElementCount())) {
      return InvalidArgument("a queue's shapes must be known, unlike ", shape);
    }
  }
  if (type.dtypes.empty() || (!type.shapes.empty() && type.shapes.size() != type.dtypes.size())) {
    return InvalidArgument("a queue cannot have ", type.dtypes.size(), " components and ",
                           type.shapes.size(), " shapes");
  }
  // Queues that held each other would never be freed.
  if (std::ranges::count(type.dtypes, DType::kResource) > 0) {
    return InvalidArgument("a queue cannot hold a handle");
  }
  if (type.reserve < 0 || (type.reserve > 0 && type.reserve >= type.capacity)) {
    return InvalidArgument("min_after_dequeue ", type.reserve, " must be from 0 to below ",
                           type.capacity);
  }
  return type;
}

template <Discipline kDiscipline>
absl::StatusOr<Kernel> MakeQueue(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const QueueType type, ReadQueueType(node, kDiscipline));
  return
      [type, name = ResourceName(node, "queue"), seeds = NodeSeeds(node)](KernelContext& context) {
        const auto make = [&] {
          auto queue = std::make_shared<Queue>();
          queue->name = name.label();
          queue->type = type;
          queue->per_call = name.per_call();
          if (kDiscipline == Discipline::kShuffle)
            queue->shuffler = seeds.NextStream(RunOf(context), /*blocks=*/0);
          return queue;
        };
        MUSTER_ASSIGN_OR_RETURN(auto queue, name.FindOrCreate<Queue>(RunOf(context), make));
        if (queue->type != type) {
          return InvalidArgument("the queue ", Quote(name.label()), " exists with another type");
        }
        return SetResult(context, Tensor::Resource(std::move(queue)));
      };
}

absl::Status ExpectComponents(const Queue& queue, int count) {
  if (count == std::ssize(queue.type.dtypes)) return absl::OkStatus();
  return InvalidArgument("the queue has ", queue.type.dtypes.size(), " components, not ", count);
}

// That the inputs after the handle are an element, or a batch of `rows` of them.
absl::Status ExpectElements(const Queue& queue, const KernelContext& context,
                            std::optional<int64_t> rows) {
  for (int i = 0; i < std::ssize(queue.type.dtypes); ++i) {
    const Tensor& component = context.input(i + 1);
    MUSTER_RETURN_IF_ERROR(ExpectDType(component, queue.type.dtypes[i], "a component"));
    if (rows) MUSTER_RETURN_IF_ERROR(ExpectMinRank(component, 1, "a batch"));
    PartialShape shape = component.shape().AxesFrom(rows ? 1 : 0);
    if (!queue.type.shapes.empty()) shape = queue.type.shapes[i];
    if (i == 0 && queue.type.discipline == Discipline::kPriority) shape = PartialShape();
    if (rows) shape = shape.sizes().WithLeading(*rows);
    if (!shape.Accepts(component.shape())) {
      return InvalidArgument("component ", i, " must have shape ", shape, ", but has shape ",
                             component.shape());
    }
  }
  return absl::OkStatus();
}

absl::Status ExpectRoom(const Queue& queue, int64_t count) {
  if (queue.closed) return FailedPrecondition("the queue ", Quote(queue.name), " is closed");
  if (count <= queue.type.capacity - queue.size()) return absl::OkStatus();
  return FailedPrecondition("adding ", count, " to the queue ", Quote(queue.name),
                            " would wait for ever: it holds ", queue.size(), " of at most ",
                            queue.type.capacity, ", and nothing else can take any");
}

// Adds `element(0)` to `element(count - 1)`, each as soon as there is room for it.
absl::Status Add(Queue& queue, RunContext& run, int64_t count,
                 absl::FunctionRef<Element(int64_t)> element) {
  if (!queue.CanWait(run)) MUSTER_RETURN_IF_ERROR(ExpectRoom(queue, count));
  const auto closed = [&] {
    return absl::CancelledError(Concat("the queue ", Quote(queue.name), " is closed"));
  };
  if (queue.closed) return closed();
  Turn turn(queue, queue.adders);
  for (int64_t added = 0; added < count;) {
    if (queue.adders_cancelled) return closed();
    if (turn.first() && queue.size() < queue.type.capacity) {
      queue.Push(element(added++));
    } else {
      if (!queue.takers.empty()) queue.takers.front().WakeAll();
      MUSTER_RETURN_IF_ERROR(turn.Wait(run));
    }
  }
  return absl::OkStatus();
}

// Moves elements to `taken` as they come, until it has `count` or no more can come.
absl::Status Gather(Queue& queue, RunContext& run, int64_t count, std::vector<Element>& taken) {
  if (!queue.CanWait(run) && !queue.closed && count > queue.available()) {
    return FailedPrecondition("taking ", count, " from the queue ", Quote(queue.name),
                              " would wait for ever: it holds ", queue.size(), " and must keep ",
                              queue.type.reserve, ", and nothing else can add any");
  }
  Turn turn(queue, queue.takers);
  while (std::ssize(taken) < count) {
    if (turn.first() && queue.available() > 0) {
      taken.push_back(queue.Pop());
    } else if (turn.first() && queue.sealed()) {
      break;
    } else {
      if (!queue.adders.empty()) queue.adders.front().WakeAll();
      MUSTER_RETURN_IF_ERROR(turn.Wait(run));
    }
  }
  return absl::OkStatus();
}

// Takes `count` elements, or from a closed queue at least `fewest`. If it fails, it takes none.
absl::StatusOr<std::vector<Element>> Take(Queue& queue, RunContext& run, int64_t count,
                                          int64_t fewest) {
  std::vector<Element> taken;
  if (count == 0) return taken;
  const absl::Status status = Gather(queue, run, count, taken);
  if (status.ok() && std::ssize(taken) >= fewest) return taken;
  queue.Restore(std::move(taken));
  MUSTER_RETURN_IF_ERROR(status);
  return OutOfRange("the queue ", Quote(queue.name), " is closed, and holds ", queue.size(),
                    " of the ", count, " wanted");
}

absl::Status Enqueue(Queue& queue, KernelContext& context) {
  MUSTER_RETURN_IF_ERROR(ExpectComponents(queue, context.num_inputs() - 1));
  MUSTER_RETURN_IF_ERROR(ExpectElements(queue, context, std::nullopt));
  return Add(queue, RunOf(context), 1, [&](int64_t /*row*/) {
    Element element;
    for (int i = 1; i < context.num_inputs(); ++i) element.push_back(context.input(i));
    return element;
  });
}

absl::Status EnqueueMany(Queue& queue, KernelContext& context) {
  MUSTER_RETURN_IF_ERROR(ExpectComponents(queue, context.num_inputs() - 1));
  const int64_t rows = context.input(1).rank() > 0 ? context.input(1).dim(0) : 0;
  MUSTER_RETURN_IF_ERROR(ExpectElements(queue, context, rows));
  return Add(queue, RunOf(context), rows, [&](int64_t row) {
    Element element;
    for (int i = 1; i < context.num_inputs(); ++i) element.push_back(context.input(i).Row(row));
    return element;
  });
}

void SetElement(KernelContext& context, Element element) {
  for (int i = 0; i < context.num_outputs(); ++i) context.SetOutput(i, std::move(element[i]));
}

absl::Status Dequeue(Queue& queue, KernelContext& context) {
  MUSTER_RETURN_IF_ERROR(ExpectComponents(queue, context.num_outputs()));
  MUSTER_ASSIGN_OR_RETURN(std::vector<Element> taken, Take(queue, RunOf(context), 1, 1));
  SetElement(context, std::move(taken.front()));
  return absl::OkStatus();
}

// One component of each element, along a new first axis.
absl::StatusOr<Tensor> Stacked(const QueueType& type, std::span<const Element> elements,
                               size_t component) {
  Shape shape = type.shapes[component].sizes();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    shape[axis] = std::max<int64_t>(shape[axis], 0);
    for (const Element& element : elements)
      shape[axis] = std::max(shape[axis], element[component].dim(axis));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor batch, Tensor::Allocate(type.dtypes[component],
                                                         shape.WithLeading(std::ssize(elements))));
  for (int64_t row = 0; row < std::ssize(elements); ++row) {
    Tensor tensor = elements[row][component];
    if (tensor.shape() != shape) {
      Margins margins{.before = Integers(shape.size(), 0)};
      for (int axis = 0; axis < shape.rank(); ++axis)
        margins.after.push_back(shape[axis] - tensor.dim(axis));
      MUSTER_ASSIGN_OR_RETURN(tensor, Pad(tensor, margins, nullptr));
    }
    CopyElements(tensor, 0, tensor.size(), batch, row * tensor.size());
  }
  return batch;
}

// If `kOrFewer`, a closed queue gives what it has left.
template <bool kOrFewer>
absl::Status DequeueMany(Queue& queue, KernelContext& context) {
  MUSTER_RETURN_IF_ERROR(ExpectComponents(queue, context.num_outputs()));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadScalar<int32_t>(context.input(1), "n"));
  if (count < 0) return InvalidArgument("cannot take ", count, " elements");
  if (queue.type.shapes.empty()) return InvalidArgument("a queue without shapes gives no batches");
  MUSTER_ASSIGN_OR_RETURN(const std::vector<Element> taken,
                          Take(queue, RunOf(context), count, kOrFewer ? 1 : count));
  Element batch(context.num_outputs());
  for (size_t i = 0; i < batch.size(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(batch[i], Stacked(queue.type, taken, i));
  }
  SetElement(context, std::move(batch));
  return absl::OkStatus();
}

absl::Status Size(Queue& queue, KernelContext& context) {
  return SetResult(context, Tensor::Scalar(static_cast<int32_t>(queue.size())));
}

absl::StatusOr<Kernel> MakeClose(NodeInfo& node) {
  return [cancel = node.Get<bool>("cancel_pending_enqueues", false)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(Queue* const queue, ObjectOf<Queue>(context.input(0), "queue"));
    queue->closed = true;
    queue->adders_cancelled |= cancel;
    queue->WakeFirstInLine();
    return absl::OkStatus();
  };
}

absl::Status IsClosed(Queue& queue, KernelContext& context) {
  return SetResult(context, Tensor::Scalar(queue.closed));
}

}  // namespace

void AddQueueOps(OpTable& ops) {
  constexpr OpTraits kMakesQueue = {.effect = OpEffect::kStateful,
                                    .output = OpOutput::kSharedResource};
  ops.Add("FIFOQueueV2", "-> handle", MakeQueue<Discipline::kFifo>, kMakesQueue);
  ops.Add("PaddingFIFOQueueV2", "-> handle", MakeQueue<Discipline::kPadding>, kMakesQueue);
  ops.Add("PriorityQueueV2", "-> handle", MakeQueue<Discipline::kPriority>, kMakesQueue);
  ops.Add("RandomShuffleQueueV2", "-> handle", MakeQueue<Discipline::kShuffle>, kMakesQueue);
  const auto add = [&](const char* name, std::string_view signature, decltype(&Size) method) {
    ops.Add(name, signature, MethodOf<Queue>("queue", method), OpEffect::kStateful);
  };
  add("QueueEnqueueV2", "handle, components*Tcomponents ->", Enqueue);
  add("QueueEnqueueManyV2", "handle, components*Tcomponents ->", EnqueueMany);
  add("QueueDequeueV2", "handle -> components*component_types", Dequeue);
  add("QueueDequeueManyV2", "handle, n -> components*component_types", DequeueMany<false>);
  add("QueueDequeueUpToV2", "handle, n -> components*component_types", DequeueMany<true>);
  add("QueueSizeV2", "handle -> size", Size);
  ops.Add("QueueCloseV2", "handle ->", MakeClose, OpEffect::kStateful);
  add("QueueIsClosedV2", "handle -> is_closed", IsClosed);
}

}  // namespace muster::internal
