#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "muster/kernels/data/stage.h"
#include "muster/kernels/support/handles.h"

namespace muster::internal {

// What a node's attributes `output_types` and `output_shapes` say of an iterator's elements. Either
// list may be empty, and then says nothing.
struct ElementType {
  explicit ElementType(NodeInfo& node)
      : dtypes(node.Get<std::vector<DType>>("output_types", {})),
        shapes(node.Get<std::vector<PartialShape>>("output_shapes", {})) {}

  std::vector<DType> dtypes;
  std::vector<PartialShape> shapes;
};

// What an iterator's resource tensor refers to. In shared state, every method needs the lock.
class IteratorResource final : public Destroyable,
                               public std::enable_shared_from_this<IteratorResource> {
 public:
  // The most anonymous iterators that a session keeps alive for their string handles.
  static constexpr size_t kMaxKeptForHandles = 1 << 16;

  // An anonymous iterator has no name that keeps it alive.
  IteratorResource(ElementType type, bool anonymous)
      : type_(std::move(type)), anonymous_(anonymous) {}

  // The iterator of this device's state that has this string handle, or INVALID_ARGUMENT.
  static absl::StatusOr<std::shared_ptr<IteratorResource>> FromStringHandle(
      RunContext& run, std::string_view handle);

  // Fails with INVALID_ARGUMENT if no element could be of both types.
  absl::Status Expect(const ElementType& type) const;

  bool initialized() const { return pass_ != nullptr; }

  // Starts a new pass. A read that is under way goes on in the old one.
  void Start(RunContext& run, const Stage& dataset);

  // As Iterator::Next. Runs that call it together take turns.
  absl::StatusOr<bool> Next(RunContext& run, Element& element);

  // 128 random bits, as text; the same until the iterator is destroyed.
  absl::StatusOr<std::string> StringHandle(RunContext& run);

  // Ends the pass, and the string handle with it.
  void Destroy(RunContext& run) override;

 private:
  struct Pass;

  ElementType type_;
  bool anonymous_;
  std::shared_ptr<Pass> pass_;
  std::string handle_;
};

}  // namespace muster::internal
