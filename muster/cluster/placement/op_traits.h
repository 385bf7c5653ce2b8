// What placing and splitting a graph need to know of its ops.
#pragma once

#include <cstdint>
#include <string_view>

#include "muster/cluster/internal/lower_layers.h"
#include "muster/engine/op_table.h"

namespace muster::cluster::internal {

// A tensor that ties its readers to its device. A reference variable counts as a resource.
enum class Tie : uint8_t { kNone, kDataset, kResource };

// What the op's first output is, if the op makes it and does not just pass it on.
Tie TieMadeBy(std::string_view op, const OpTable& ops);

// Whether the op's first output is a reference to a variable of TensorFlow 1.
bool GivesReference(std::string_view op, const OpTable& ops);

// Whether that output is the op's first input, as for Identity and Switch.
bool PassesOn(std::string_view op, int output);

// Whether the op names state that lasts from step to step, and so must never move.
bool HoldsState(std::string_view op, const OpTable& ops);

// Whether a node runs functions. It hands its resources on to them, and so need not be beside them.
bool RunsFunctions(const Attrs& attrs);

// Whether the op never waits, and takes a time that the sizes of its tensors bound.
bool IsBrief(std::string_view op, const OpTable& ops);

// Whether it may wait for something that another node does, as a dequeue may.
bool MayWait(std::string_view op, const OpTable& ops);

}  // namespace muster::cluster::internal
