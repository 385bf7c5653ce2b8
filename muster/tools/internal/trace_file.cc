#include "muster/tools/internal/trace_file.h"

#include <algorithm>
#include <array>
#include <span>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"
#include "muster/base/support/escape.h"
#include "muster/base/text.h"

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

std::string Microseconds(int64_t nanoseconds) {
  return absl::StrFormat("%d.%03d", nanoseconds / 1000, nanoseconds % 1000);
}

auto TrackOf(const Span& span) {
  return std::tuple(span.worker, span.thread, span.thread == 0 ? span.kind : Kind::kOp);
}

std::string TrackName(const Span& span) {
  if (span.thread != 0) return Concat("thread ", span.thread);
  return span.kind == Kind::kRange ? "ranges" : "calls";
}

// The fields that say what a span is.
std::string Describe(const Span& span) {
  const auto fields = [](std::string_view category, std::string_view name, std::string_view args) {
    return Concat(R"("cat":")", category, R"(","name":)", JsonString(name), R"(,"args":{)", args,
                  "}");
  };
  const std::string detail = JsonString(span.detail);
  switch (span.kind) {
    case Kind::kOp:
      return fields("op", span.name,
                    Concat(R"("node":)", detail,
                           span.client < 0 ? "" : Concat(R"(,"client":)", span.client)));
    case Kind::kClient:
      return fields("client", Concat("client ", span.client), Concat(R"("client":)", span.client));
    case Kind::kRange:
      return fields("range", Concat("range from client ", span.client),
                    Concat(R"("first_client":)", span.client, R"(,"clients":)", span.clients,
                           R"(,"code":)", detail));
    case Kind::kCall:
      break;
  }
  return fields("call", span.name, Concat(R"("code":)", detail));
}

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
      Write(row_ids[row],
            Concat(R"("ph":"X","ts":)", Microseconds(std::max<int64_t>(span.start - start_, 0)),
                   R"(,"dur":)", Microseconds(span.end - span.start), ",", Describe(span)));
    }
  }

 private:
  void WriteName(std::string_view what, int row, std::string_view name) {
    Write(row, Concat(R"("ph":"M","name":")", what, R"(","args":{"name":)", JsonString(name), "}"));
  }

  void Write(int row, std::string_view fields) {
    const std::string event = Concat(std::exchange(separator_, ",\n"), R"({"pid":)", process_,
                                     R"(,"tid":)", row, ",", fields, "}");
    std::fputs(event.c_str(), file_);
  }

  std::FILE* const file_;
  const int64_t start_;
  const char* separator_ = "\n";
  int last_id_ = 0;
  int process_ = 0;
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

  std::vector<std::string> ops;
  for (const auto& [op, time] : LongestFirst(contents)) {
    ops.push_back(Concat(R"({"op":)", JsonString(op), R"(,"calls":)", time.calls,
                         R"(,"microseconds":)", Microseconds(time.nanoseconds), "}"));
  }
  const std::string summary = Concat("\n],\n", R"("otherData":{"dropped":)", contents.dropped,
                                     R"(,"ops":[)", "\n", Join(ops, ",\n"), "\n]}}\n");
  std::fputs(summary.c_str(), file);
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
