// A trainer's options and data, from what muster/_training.py passes. All of these need the GIL,
// and raise. What they give may be used and dropped without it.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "muster/learning/trainer.h"

namespace muster::python {

namespace nb = nanobind;

// From a list of (name, rows, source). A source is a list of columns, or a function that gives one.
std::vector<ClientData> ToClientData(nb::handle entries, const Type& batch);

// The type of the model's test data.
const Type& TestBatch(const Model& model);

// The keys are the names of TrainerOptions' fields. None stands for a field's default.
TrainerOptions ToTrainerOptions(const nb::dict& given, const Model& model);

}  // namespace muster::python
