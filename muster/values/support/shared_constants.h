#pragma once

#include "muster/values/tensor.h"

namespace muster::internal {

// An equal tensor, which shares its elements with every equal constant that is still in use.
//
// A driver uploads its computation to each of its sessions, and has a session for each cohort size.
// The computation's constants are as large as the model, its zeros for one, so memory would
// otherwise grow with the sizes used. The table holds only constants that someone else still holds.
// Safe on any thread.
Tensor ShareConstant(Tensor constant);

}  // namespace muster::internal
