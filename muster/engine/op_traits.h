// What an op says about itself when it is added to an OpTable.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace muster {

// What an op does besides computing its outputs from its inputs. Every op that is not pure runs
// each time that its node is reached, and is never merged with another.
enum class OpEffect : uint8_t {
  // The outputs follow from the inputs and attributes alone. The engine may run it at load, if its
  // inputs are constant, and may merge it with an equal node.
  kPure,
  // It may do anything, such as write a variable or take from a queue. This is always safe to say.
  kStateful,
  // It depends on more than its inputs, as the read of a variable does, but changes nothing.
  kReadOnly,
  // It draws random numbers with KernelContext::NextRandomKey, and changes nothing.
  kRandom,
  // It reads the call's clock, which only Muster's own ops can. A second run gives another result.
  kReadsClock,
  // It changes nothing itself, but matters even if its outputs are unused: it is an assertion, or
  // it runs functions that may have effects.
  kControl,
};

// What an op's first output is. A cluster keeps the readers of all but a tensor on its device.
enum class OpOutput : uint8_t {
  kTensor,
  kDataset,
  kAnonymousResource,  // The handle of an object that the op makes anew on each run.
  kResource,           // The handle of an object that lasts from run to run, such as a table.
  kSharedResource,     // The same, and the calls of a served function share it by its name.
  kReference,          // A variable of TensorFlow 1, which any op may read as a tensor.
};

// How long an op runs. Servers use it to decide whether a call needs a thread of its own.
enum class OpDuration : uint8_t {
  kUnstated,   // Unless the op is pure, it may wait for another run, as a dequeue does.
  kBrief,      // It never waits, and the sizes of its tensors bound its time.
  kUnbounded,  // Nothing bounds its time, as for a loop or the reading of a file.
};

// Some of a node's inputs, by position. {0, 2} is the first and the third, and {-1} is the last.
// Only the first 31 can be named from the front.
class InputSet {
 public:
  constexpr InputSet() = default;
  constexpr InputSet(std::initializer_list<int> positions) {
    for (const int position : positions) {
      if (position == -1) bits_ |= kLast;
      if (position >= 0 && position < kNamed) bits_ |= uint32_t{1} << position;
    }
  }

  static constexpr InputSet All() {
    InputSet all;
    all.bits_ = kAll;
    return all;
  }

  static constexpr InputSet First(int count) {
    InputSet first;
    for (int position = 0; position < count; ++position) first.bits_ |= InputSet{position}.bits_;
    return first;
  }

  constexpr bool empty() const { return bits_ == 0; }
  constexpr bool Contains(int position, int num_inputs) const {
    if (bits_ == kAll || (position == num_inputs - 1 && (bits_ & kLast) != 0)) return true;
    return position < kNamed && (bits_ >> position & 1) != 0;
  }

 private:
  static constexpr int kNamed = 31;
  static constexpr uint32_t kLast = uint32_t{1} << kNamed;
  static constexpr uint32_t kAll = ~uint32_t{0};

  uint32_t bits_ = 0;
};

// Muster trusts these, so a trait that is not true of the kernel can give wrong results.
struct OpTraits {
  OpEffect effect = OpEffect::kPure;
  OpDuration duration = OpDuration::kUnstated;
  OpOutput output = OpOutput::kTensor;

  // The output has the shape to which the inputs broadcast, and each of its elements follows from
  // the inputs' elements at the same position, by the same rule at every position.
  bool elementwise = false;

  // The outputs follow from the dtypes and shapes of the inputs, and not from their elements.
  bool reads_only_shapes = false;

  // The inputs whose values decide the shapes of the outputs, such as the axes of a sum.
  InputSet shape_inputs;

  // The data itself decides the shapes of the outputs, as for Unique.
  bool shape_from_data = false;

  // The values of small inputs can ask for a large output or for much work, as for Fill.
  bool expands = false;

  // It gives the variable or table in its first input a whole new content.
  bool initializes = false;

  // The inputs that it needs as references to variables of TensorFlow 1, and not as their values.
  InputSet reference_inputs;

  // It reaches outside its graph: it reads files, writes to the log, calls another process, or runs
  // a graph that it gets as data. A site refuses such ops.
  bool external = false;

  constexpr bool pure() const { return effect == OpEffect::kPure; }
};

}  // namespace muster
