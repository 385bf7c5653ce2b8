// One step of one sequence in each of PyTorch's recurrent layers, after the matrix products.
#pragma once

#include <algorithm>
#include <cstdint>

#include "muster/kernels/math/vector_width.h"
#include "muster/kernels/torch/float_functions.h"

namespace muster::internal {

// Each array is a row of one or more parts, and each part has `units` elements.
template <typename T>
struct CellStep {
  int64_t units;
  const T* inputs;    // The input's product, with a part for each gate.
  const T* products;  // The hidden state's product, likewise.
  T* hidden;          // Updated.
  T* cell;            // Updated. Only an LSTM has one.
  T* saved;           // Filled with what the gradient needs.
};

// The gradients of those arrays. A cell with kSameGradients leaves `products` alone.
template <typename T>
struct CellGradients {
  int64_t units;
  T* inputs;
  T* products;
  T* hidden;  // Of the new state. If kKeepsHidden, replaced with what reaches the old one directly.
  T* cell;    // Of the new state, and replaced with that of the old one.
  const T* saved;
};

// Saves the new state.
template <bool kRelu>
struct SimpleCell {
  static constexpr int64_t kGates = 1;
  static constexpr int64_t kSaved = 1;
  static constexpr bool kHasCell = false;
  static constexpr bool kKeepsHidden = false;
  static constexpr bool kSameGradients = true;

  template <typename T>
  static void Forward(const CellStep<T> s) {
    for (int64_t j = 0; j < s.units; ++j) s.saved[j] = s.inputs[j] + s.products[j];
    if constexpr (kRelu) {
      for (int64_t j = 0; j < s.units; ++j) s.saved[j] = std::max(s.saved[j], T());
    } else {
      TanhRow(s.saved, s.saved, s.units);
    }
    std::copy_n(s.saved, s.units, s.hidden);
  }

  template <typename T>
  static void Backward(const CellGradients<T> d) {
    for (int64_t j = 0; j < d.units; ++j) {
      const T h = d.saved[j];
      d.inputs[j] = kRelu ? (h <= 0 ? 0 : d.hidden[j]) : d.hidden[j] * (1 - h * h);
    }
  }
};

// Saves the input, forget, candidate and output gates, the old cell, and tanh of the new cell.
struct LstmCell {
  static constexpr int64_t kGates = 4;
  static constexpr int64_t kSaved = 6;
  static constexpr bool kHasCell = true;
  static constexpr bool kKeepsHidden = false;
  static constexpr bool kSameGradients = true;

  template <typename T>
  static void Forward(const CellStep<T> s) {
    const int64_t n = s.units;
    T* const input = s.saved;
    T* const forget = input + n;
    T* const candidate = forget + n;
    T* const output = candidate + n;
    T* const old_cell = output + n;
    T* const squashed = old_cell + n;
    for (int64_t j = 0; j < kGates * n; ++j) s.saved[j] = s.inputs[j] + s.products[j];
    SigmoidRow(input, input, 2 * n);
    TanhRow(candidate, candidate, n);
    SigmoidRow(output, output, n);
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < n; ++j) {
      old_cell[j] = s.cell[j];
      s.cell[j] = forget[j] * s.cell[j] + input[j] * candidate[j];
    }
    TanhRow(s.cell, squashed, n);
    for (int64_t j = 0; j < n; ++j) s.hidden[j] = output[j] * squashed[j];
  }

  template <typename T>
  static void Backward(const CellGradients<T> d) {
    const int64_t n = d.units;
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < n; ++j) {
      const T input = d.saved[j];
      const T forget = d.saved[n + j];
      const T candidate = d.saved[2 * n + j];
      const T output = d.saved[3 * n + j];
      const T old_cell = d.saved[4 * n + j];
      const T squashed = d.saved[5 * n + j];
      const T dcell = d.cell[j] + d.hidden[j] * output * (1 - squashed * squashed);
      d.inputs[j] = dcell * candidate * input * (1 - input);
      d.inputs[n + j] = dcell * old_cell * forget * (1 - forget);
      d.inputs[2 * n + j] = dcell * input * (1 - candidate * candidate);
      d.inputs[3 * n + j] = d.hidden[j] * squashed * output * (1 - output);
      d.cell[j] = dcell * forget;
    }
  }
};

// Saves the reset and update gates, the candidate, the hidden state's product for the candidate,
// and the old state.
struct GruCell {
  static constexpr int64_t kGates = 3;
  static constexpr int64_t kSaved = 5;
  static constexpr bool kHasCell = false;
  static constexpr bool kKeepsHidden = true;
  static constexpr bool kSameGradients = false;

  template <typename T>
  static void Forward(const CellStep<T> s) {
    const int64_t n = s.units;
    T* const reset = s.saved;
    T* const update = reset + n;
    T* const candidate = update + n;
    T* const product = candidate + n;
    T* const old_hidden = product + n;
    for (int64_t j = 0; j < 2 * n; ++j) s.saved[j] = s.inputs[j] + s.products[j];
    SigmoidRow(reset, reset, 2 * n);
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < n; ++j) {
      product[j] = s.products[2 * n + j];
      candidate[j] = s.inputs[2 * n + j] + reset[j] * product[j];
    }
    TanhRow(candidate, candidate, n);
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < n; ++j) {
      old_hidden[j] = s.hidden[j];
      s.hidden[j] = (s.hidden[j] - candidate[j]) * update[j] + candidate[j];
    }
  }

  template <typename T>
  static void Backward(const CellGradients<T> d) {
    const int64_t n = d.units;
    MUSTER_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < n; ++j) {
      const T reset = d.saved[j];
      const T update = d.saved[n + j];
      const T candidate = d.saved[2 * n + j];
      const T product = d.saved[3 * n + j];
      const T old_hidden = d.saved[4 * n + j];
      const T dcandidate = d.hidden[j] * (1 - update) * (1 - candidate * candidate);
      const T dreset = dcandidate * product * reset * (1 - reset);
      const T dupdate = d.hidden[j] * (old_hidden - candidate) * update * (1 - update);
      d.inputs[j] = dreset;
      d.inputs[n + j] = dupdate;
      d.inputs[2 * n + j] = dcandidate;
      d.products[j] = dreset;
      d.products[n + j] = dupdate;
      d.products[2 * n + j] = dcandidate * reset;
      d.hidden[j] *= update;
    }
  }
};

}  // namespace muster::internal
