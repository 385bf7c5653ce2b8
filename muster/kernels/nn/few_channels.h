// Float32 convolutions whose channels are too few to fill vectors. A group of images is copied to
// the order [height, channels, width, image], so that the vectors run along the width and the
// images instead.
#pragma once

#include "muster/kernels/nn/convolution.h"
#include "muster/kernels/nn/gather.h"

namespace muster::internal {

// Whether the functions below take this convolution, and are the faster way. They compute
// `channels` channels of a pixel. The answer follows from the shapes, and not from the vectors'
// width.
bool HasFewChannels(const Convolution& c, int64_t channels);

// Gives the same bits as a gather whose vectors run along the channels. The epilogue's addend, if
// there is one, is a row.
absl::Status GatherFewChannels(const RunContext& run, const Gather& gather, const float* source,
                               const float* filter, const Epilogue<float>& epilogue, float* target);

absl::Status FilterGradientOfFewChannels(const RunContext& run, const Convolution& c,
                                         const float* x, const float* dy, float* dfilter);

}  // namespace muster::internal
