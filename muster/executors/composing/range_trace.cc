#include "muster/executors/composing/range_trace.h"

#include <algorithm>
#include <map>
#include <string>

#include "muster/base/status.h"

namespace muster::internal {

RangeTrace::RangeTrace(const Pass& pass, Pass& slice)
    : of_pass_(pass.timeline), first_client_(slice.range.ClientAt(0)), clients_(slice.range.count) {
  // The range is added to both timelines, so it may record as much as either has room for.
  std::optional<Timeline::Room> most;
  for (const Timeline* const target : {of_pass_.get(), Timeline::OfProcess()}) {
    if (target == nullptr) continue;
    const Timeline::Room room = target->room();
    most = most ? Timeline::Room{std::max(most->ops, room.ops), std::max(most->others, room.others)}
                : room;
  }
  if (most) slice.timeline = of_range_ = std::make_shared<Timeline>(*most);
}

void RangeTrace::End(std::string_view worker, const absl::Status& outcome) const {
  if (!of_range_) return;
  Timeline::Contents contents = of_range_->Read();
  // A coordinator's workers are named after it, since their addresses may hold only for it.
  std::map<std::string_view, std::string> names = {{"", std::string(worker)}};
  for (Timeline::Span& span : contents.spans) {
    const auto [name, is_new] = names.try_emplace(span.worker);
    if (is_new) name->second = Concat(worker, " > ", span.worker);
    span.worker = name->second;
  }
  const std::string code = absl::StatusCodeToString(outcome.code());
  for (Timeline* const target : {of_pass_.get(), Timeline::OfProcess()}) {
    if (target == nullptr) continue;
    target->Add(Timeline::Span{.kind = Timeline::Kind::kRange,
                               .worker = worker,
                               .detail = code,
                               .client = first_client_,
                               .clients = clients_,
                               .start = of_range_->start(),
                               .end = Timeline::Now()});
    target->Add(contents);
  }
}

}  // namespace muster::internal
