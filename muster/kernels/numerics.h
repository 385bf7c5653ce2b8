// Which processes compute the same bits.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace muster {

class Accelerator;

// The numerics class of this process, such as "AVX2-1f0c". Processes of one class give the same
// bits. The name has the instruction set, where AVX-512 counts as AVX2, and then a fingerprint of
// Muster's version and of the system's math library.
const std::string& NumericsClass();

// That of clients who run on this device, such as "AVX2-1f0c+cuda-float32-77a1". Null is the CPU.
std::string NumericsClass(const Accelerator* device);
bool IsNumericsOfDevice(std::string_view name);

// A fixed order of classes, in which wider vector instructions come first.
bool IsPreferredNumerics(std::string_view a, std::string_view b);

// The environment variable MUSTER_MAX_ISA, which is AVX512, AVX2, AVX or SSE41, holds all kernels
// to that instruction set. This fails if it has another value.
absl::Status CheckMaxIsa();

}  // namespace muster
