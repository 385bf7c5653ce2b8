#include "muster/service/support/key_codec.h"

#include "muster/proto/executor_service.fields.h"

namespace muster::internal {

RandomKey ReadKey(Reader& in) {
  RandomKey key;
  for (const int field : in.Fields()) {
    if (field == v1::RandomKey::kHighFieldNumber) key.high = in.Unsigned();
    if (field == v1::RandomKey::kLowFieldNumber) key.low = in.Unsigned();
    if (field == v1::RandomKey::kStartTimeFieldNumber) key.start_time = in.Double();
    if (field == v1::RandomKey::kEndTimeFieldNumber) key.end_time = in.Double();
    if (field == v1::RandomKey::kClockStepFieldNumber)
      key.clock_step = static_cast<uint32_t>(in.Unsigned());
    if (field == v1::RandomKey::kClockPhaseFieldNumber)
      key.clock_phase = static_cast<uint32_t>(in.Unsigned());
    if (field == v1::RandomKey::kRepeatableFieldNumber) key.repeatable = in.Unsigned();
  }
  return key;
}

void WriteKey(Writer& out, int field, const RandomKey& key) {
  out.Message(field, [&] {
    out.Number(v1::RandomKey::kHighFieldNumber, key.high);
    out.Number(v1::RandomKey::kLowFieldNumber, key.low);
    out.Double(v1::RandomKey::kStartTimeFieldNumber, key.start_time);
    out.Double(v1::RandomKey::kEndTimeFieldNumber, key.end_time);
    out.Number(v1::RandomKey::kClockStepFieldNumber, key.clock_step);
    out.Number(v1::RandomKey::kClockPhaseFieldNumber, key.clock_phase);
    out.Number(v1::RandomKey::kRepeatableFieldNumber, key.repeatable);
  });
}

}  // namespace muster::internal
