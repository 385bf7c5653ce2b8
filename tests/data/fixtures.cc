#include "tests/data/fixtures.h"

#include <random>

#include "muster/data/idx.h"
#include "tests/support/status.h"

namespace muster::testing {

Examples QuarterImages(int count) {
  Examples made{Must(Tensor::Allocate(DType::kUInt8, {count, 8, 8})),
                Must(Tensor::Allocate(DType::kInt32, {count}))};
  std::mt19937 random(count);
  for (int i = 0; i < count * 64; ++i) {
    const int label = made.labels.mutable_data<int32_t>()[i / 64] = i / 64 % 4;
    const int quarter = (i % 64 / 32 * 2) + (i % 8 / 4);
    made.inputs.mutable_data<uint8_t>()[i] = (random() % 128) + (quarter == label ? 127 : 0);
  }
  return made;
}

void WriteQuarterImages(const ScratchFolder& folder) {
  const Examples train = QuarterImages(400);
  const Examples test = QuarterImages(100);
  Must(WriteIdx(train.inputs, folder / kTrainImages));
  Must(WriteIdx(train.labels, folder / kTrainLabels));
  Must(WriteIdx(test.inputs, folder / kTestImages));
  Must(WriteIdx(test.labels, folder / kTestLabels));
}

}  // namespace muster::testing
