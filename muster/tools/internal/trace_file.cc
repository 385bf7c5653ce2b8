#include "muster/tools/internal/trace_file.h"

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"
#include "muster/base/support/escape.h"
#include "muster/base/text.h"
#include "muster/tools/internal/json_output.h"

namespace muster::internal {
namespace {

using Kind = Timeline::Kind;
using Span = Timeline::Span;

// The viewer needs the spans of a row to nest. Those that do not, such as calls that run side by
// side, go to further rows.
class Rows {
 public:
  // Spans come in the order of their starts, and the longer first.
  size_t Place(const Span& span) {
    for (size_t row = 0;; ++row) {
      if (row == open_ends_.size()) open_ends_.emplace_back();
      std::vector<int64_t>& ends = open_ends_[row];
      while (!ends.empty() && ends.back() <= span.start) ends.pop_back();
      if (ends.empty() || (span.thread != 0 && span.end <= ends.back())) {
        ends.push_back(span.end);
        return row;
      }
    }
  }

 private:
  std::vector<std::vector<int64_t>> open_ends_;
};

double Microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1000; }

auto TrackOf(const Span& span) {
  return std::tuple(span.worker, span.thread, span.thread == 0 ? span.kind : Kind::kOp);
}

std::string TrackName(const Span& span) {
  if (span.thread != 0) return Concat("thread ", span.thread);
  return span.kind == Kind::kRange ? "ranges" : "calls";
}

// Adds the fields that say what a span is.
void Describe(const Span& span, OutputJson& event) {
  const std::string detail = EscapeForOneLine(span.detail);
  switch (span.kind) {
    case Kind::kOp:
      event["cat"] = "op";
      event["name"] = EscapeForOneLine(span.name);
      event["args"]["node"] = detail;
      if (span.client >= 0) event["args"]["client"] = span.client;
      break;
    case Kind::kClient:
      event["cat"] = "client";
      event["name"] = Concat("client ", span.client);
      event["args"]["client"] = span.client;
      break;
    case Kind::kRange:
      event["cat"] = "range";
      event["name"] = Concat("range from client ", span.client);
      event["args"] = {{"first_client", span.client}, {"clients", span.clients}, {"code", detail}};
      break;
    case Kind::kCall:
      event["cat"] = "call";
      event["name"] = EscapeForOneLine(span.name);
      event["args"]["code"] = detail;
      break;
  }
}

// Writes each event as soon as it is made. One document with all of them would take many times the
// memory of the spans, of which there may be half a million.
class EventWriter {
 public:
  EventWriter(std::FILE* file, int64_t start) : file_(file), start_(start) {}

  void BeginProcess(std::string_view name) {
    process_ = ++last_id_;
    WriteName("process_name", process_, name);
  }

  void WriteTrack(std::span<const Span> spans) {
    Rows rows;
    std::vector<int> row_ids;
    for (const Span& span : spans) {
      const size_t row = rows.Place(span);
      if (row == row_ids.size()) {
        WriteName("thread_name", row_ids.emplace_back(++last_id_), TrackName(span));
      }
      // Spans of one form have the same keys, and overwriting their values allocates little.
      OutputJson& event = last_of_form_[{span.kind, span.client >= 0}];
      StartEvent("X", row_ids[row], event);
      event["ts"] = Microseconds(std::max<int64_t>(span.start - start_, 0));
      event["dur"] = Microseconds(span.end - span.start);
      Describe(span, event);
      Write(event);
    }
  }

 private:
  void StartEvent(const char* phase, int row, OutputJson& event) const {
    event["pid"] = process_;
    event["tid"] = row;
    event["ph"] = phase;
  }

  void WriteName(const char* what, int row, std::string_view name) {
    OutputJson event;
    StartEvent("M", row, event);
    event["name"] = what;
    event["args"]["name"] = EscapeForOneLine(name);
    Write(event);
  }

  void Write(const OutputJson& event) {
    std::fputs(std::exchange(separator_, ",\n"), file_);
    std::fputs(event.dump().c_str(), file_);
  }

  std::FILE* const file_;
  const int64_t start_;
  const char* separator_ = "\n";
  int last_id_ = 0;
  int process_ = 0;
  std::map<std::pair<Kind, bool>, OutputJson> last_of_form_;  // By kind, and whether of a client.
};

std::vector<std::pair<std::string, Timeline::OpTime>> LongestFirst(
    const Timeline::Contents& contents) {
  std::vector<std::pair<std::string, Timeline::OpTime>> ops(contents.ops.begin(),
                                                            contents.ops.end());
  std::ranges::stable_sort(ops, std::greater(),
                           [](const auto& op) { return op.second.nanoseconds; });
  return ops;
}

}  // namespace

void WriteTrace(Timeline::Contents contents, int64_t start, std::string_view process,
                std::FILE* file) {
  std::ranges::sort(contents.spans, {}, [](const Span& span) {
    return std::tuple(TrackOf(span), span.start, -span.end, span.kind == Kind::kOp);
  });
  std::fputs(R"({"traceEvents":[)", file);
  EventWriter events(file, start);
  events.BeginProcess(process);
  std::string_view worker;
  for (auto first = contents.spans.begin(); first != contents.spans.end();) {
    const auto last = std::find_if(first, contents.spans.end(), [&](const Span& span) {
      return TrackOf(span) != TrackOf(*first);
    });
    if (std::exchange(worker, first->worker) != first->worker) {
      events.BeginProcess(Concat("worker ", worker));
    }
    events.WriteTrack({first, last});
    first = last;
  }

  OutputJson summary = {{"dropped", contents.dropped}, {"ops", OutputJson::array()}};
  for (const auto& [op, time] : LongestFirst(contents)) {
    summary["ops"].push_back({{"op", EscapeForOneLine(op)},
                              {"calls", time.calls},
                              {"microseconds", Microseconds(time.nanoseconds)}});
  }
  std::fprintf(file, "\n],\n\"otherData\":%s}\n", summary.dump().c_str());
}

std::vector<std::string> SummariseOps(const Timeline::Contents& contents) {
  constexpr size_t kMostRows = 15;
  auto ops = LongestFirst(contents);
  if (ops.empty()) return {};
  int64_t total = 0;
  Timeline::OpTime rest;
  for (size_t i = 0; i < ops.size(); ++i) {
    total += ops[i].second.nanoseconds;
    if (i < kMostRows) continue;
    rest.calls += ops[i].second.calls;
    rest.nanoseconds += ops[i].second.nanoseconds;
  }
  if (const size_t count = ops.size(); count > kMostRows + 1) {
    ops.resize(kMostRows);
    ops.emplace_back(Concat("(", count - kMostRows, " more)"), rest);
  }

  std::vector<std::string> lines = {"    seconds   share       calls   us a call  op"};
  for (const auto& [op, time] : ops) {
    const auto nanoseconds = static_cast<double>(time.nanoseconds);
    lines.push_back(absl::StrFormat("%11.6f  %5.1f%% %11d %11.2f  %s", nanoseconds / 1e9,
                                    100 * nanoseconds / std::max<int64_t>(total, 1), time.calls,
                                    nanoseconds / 1e3 / time.calls, op));
  }
  return lines;
}

}  // namespace muster::internal
