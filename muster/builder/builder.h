// Everything for writing computations in C++. docs/guides/builder.md is the guide.
#pragma once

// IWYU pragma: begin_exports
#include "muster/builder/array.h"
#include "muster/builder/build.h"
#include "muster/builder/control.h"
#include "muster/builder/devices.h"
#include "muster/builder/expr.h"
#include "muster/builder/federated.h"
#include "muster/builder/gradient.h"
#include "muster/builder/iterators.h"
#include "muster/builder/math.h"
#include "muster/builder/nn.h"
#include "muster/builder/sequences.h"
#include "muster/builder/session_graph.h"
#include "muster/builder/state.h"
#include "muster/builder/strings.h"
// IWYU pragma: end_exports
