// How the ops that make variables, tables and queues find their objects.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "muster/engine/kernel.h"
#include "muster/engine/op_traits.h"
#include "muster/engine/support/run_context.h"

namespace muster::internal {

// Nodes with the same `container` and `shared_name` share an object. A node without a shared name
// has one of its own in each session, and an anonymous node makes a new one each time that it runs.
class ResourceName {
 public:
  // Objects of different kinds never share a name.
  ResourceName(NodeInfo& node, std::string_view kind);

  // For messages.
  const std::string& label() const { return label_; }

  bool anonymous() const { return key_.empty(); }

  // Whether no other run can reach the object by its name, though this one shares state.
  bool per_call() const { return scope_ == Scope::kCall; }

  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> FindOrCreate(
      RunContext& run, absl::FunctionRef<std::shared_ptr<T>()> make) const {
    if (key_.empty()) return make();
    return Home(run).FindOrCreate<T>(key_, make);
  }

  // Null if there is none yet.
  template <typename T>
  std::shared_ptr<T> Find(RunContext& run) const {
    return key_.empty() ? nullptr : Home(run).Find<T>(key_);
  }

 private:
  enum class Scope : uint8_t { kCall, kSession, kShared };

  Resources& Home(RunContext& run) const;

  std::string label_;
  std::string key_;  // Empty if anonymous.
  Scope scope_ = Scope::kCall;
};

// What the op of this name makes, if it is one of a family with an anonymous form.
inline OpOutput ResourceOutput(std::string_view op) {
  return op.starts_with("Anonymous") ? OpOutput::kAnonymousResource : OpOutput::kResource;
}

// The state that ends with the run's cluster session; outside one, all of its state.
Resources& SessionResources(RunContext& run);

// An object, other than a variable, on which DestroyResourceOp has an effect.
class Destroyable : public Object {
 public:
  virtual void Destroy(RunContext& run) = 0;
  virtual bool destroyed() const { return false; }
};

// A table or a queue. Destroying it frees its name for a new one, and makes its handles fail. An
// anonymous one goes only with its last handle.
class NamedObject : public Destroyable {
 public:
  void Destroy(RunContext& run) final;
  bool destroyed() const final { return destroyed_; }

 private:
  bool destroyed_ = false;
};

// Forgets the objects in these containers, or with none named, those in the default one.
void EraseContainers(Resources& resources, std::span<const std::string> containers);

// The object behind a handle, or INVALID_ARGUMENT if it is not a T, which is called a `kind`.
template <typename T>
absl::StatusOr<T*> ObjectOf(const Tensor& handle, std::string_view kind) {
  T* const object = handle.object<T>();
  if (object == nullptr) return InvalidArgument("expected a ", kind, ", got ", handle.TypeString());
  if constexpr (std::is_base_of_v<NamedObject, T>) {
    if (object->destroyed()) return NotFound("the ", kind, " has been destroyed");
  }
  return object;
}

// The kernel of an op whose first input is the handle of a T. `kind` is a string literal.
template <typename T>
Kernel MethodOf(std::string_view kind, absl::Status (*method)(T&, KernelContext&)) {
  return [=](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(T* const object, ObjectOf<T>(context.input(0), kind));
    return method(*object, context);
  };
}

}  // namespace muster::internal
