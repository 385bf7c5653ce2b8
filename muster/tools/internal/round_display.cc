#include "muster/tools/internal/round_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "muster/base/text.h"
#include "muster/tools/internal/json_output.h"

namespace muster::internal {
namespace {

void Print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

// getrusage would not do: its figure starts from that of the parent process.
double PeakResidentMiB() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kib = 0;
  return status >> kib ? std::round(kib / 102.4) / 10 : std::nan("");
}

std::string Percent(double fraction) { return absl::StrFormat("%.2f%%", 100 * fraction); }

std::string Repeated(std::string_view piece, int64_t count) {
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += piece;
  return text;
}

class TerminalDisplay {
 public:
  explicit TerminalDisplay(int64_t rounds) : rounds_(rounds) {}

  void operator()(const RoundReport& report) {
    seconds_ += report.seconds;
    dropped_ += report.dropped;
    if (report.accuracy) accuracies_[report.round] = *report.accuracy;
    // The cursor is left at the start of the line, where an error would overwrite the bar.
    Print("\x1b[K" + Bar(report) + "\r");
    if (report.round < rounds_) return;
    Print(Concat("\n\n", accuracies_.size() > 1 ? Curve() : "",
                 report.accuracy ? "test accuracy " + Percent(*report.accuracy) : "done",
                 absl::StrFormat(" after %.1f s of training\n", seconds_)));
    if (dropped_ > 0) Print(Concat("updates dropped for not being finite: ", dropped_, "\n"));
  }

 private:
  static constexpr int kCurveRows = 10;
  static constexpr int kMargin = 10;

  static int Columns() {
    winsize size{};
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
  }

  std::string Bar(const RoundReport& report) const {
    std::string figures =
        absl::StrFormat(" round %d/%d  loss %.4f", report.round, rounds_, report.loss);
    if (!accuracies_.empty()) figures += "  accuracy " + Percent(accuracies_.rbegin()->second);
    if (dropped_ > 0) figures += Concat("  dropped ", dropped_);
    figures.resize(std::min<size_t>(figures.size(), Columns() - 1));
    const int64_t width = std::min<int64_t>(Columns() - 1 - std::ssize(figures), 24);
    const int64_t done = width * report.round / rounds_;
    return Repeated("█", done) + Repeated("░", width - done) + figures;
  }

  // Between two evaluations, the line that joins them.
  double AccuracyAt(double round) const {
    const auto after = accuracies_.lower_bound(static_cast<int64_t>(std::ceil(round)));
    if (after == accuracies_.begin()) return after->second;
    const auto before = std::prev(after);
    if (after == accuracies_.end()) return before->second;
    const double part = (round - static_cast<double>(before->first)) /
                        static_cast<double>(after->first - before->first);
    return std::lerp(before->second, after->second, part);
  }

  std::string Curve() const {
    const int width = std::clamp(Columns() - kMargin - 1, 2, 60);
    const int64_t first = accuracies_.begin()->first;
    std::vector<double> points(width);
    for (int x = 0; x < width; ++x) {
      points[x] = AccuracyAt(std::lerp(static_cast<double>(first), static_cast<double>(rounds_),
                                       static_cast<double>(x) / (width - 1)));
    }
    const auto [least, greatest] = std::ranges::minmax(points);
    const double step = std::max(greatest - least, 1e-3) / (kCurveRows - 1);
    std::string text;
    for (int row = kCurveRows - 1; row >= 0; --row) {
      text += absl::StrFormat("%8s ┤", Percent(least + row * step));
      for (const double point : points)
        text += std::lround((point - least) / step) == row ? "•" : " ";
      text += "\n";
    }
    const std::string start = Concat("round ", first);
    return Concat(
        text, Repeated(" ", kMargin - 1), "└", Repeated("─", width), "\n", Repeated(" ", kMargin),
        start,
        absl::StrFormat("%*d\n\n", std::max<int>(width - static_cast<int>(start.size()), 0),
                        rounds_));
  }

  int64_t rounds_;
  double seconds_ = 0;
  int64_t dropped_ = 0;
  std::map<int64_t, double> accuracies_;
};

}  // namespace

RoundDisplay JsonDisplay() {
  return [](const RoundReport& report) {
    OutputJson line = {{"round", report.round},
                       {"seconds", JsonNumber(report.seconds)},
                       {"loss", JsonNumber(report.loss)},
                       {"dropped", report.dropped},
                       {"weights_hash", report.weights.ComputeDigest().ToString()},
                       {"peak_rss_mib", JsonNumber(PeakResidentMiB())}};
    if (report.accuracy) line["accuracy"] = JsonNumber(*report.accuracy);
    Print(line.dump() + "\n");
  };
}

RoundDisplay HumanDisplay(int64_t rounds) {
  if (isatty(STDOUT_FILENO) != 0) return TerminalDisplay(rounds);
  return [rounds](const RoundReport& report) {
    Print(absl::StrFormat("round %d/%d  %.3f s  loss %.4f%s%s\n", report.round, rounds,
                          report.seconds, report.loss,
                          report.dropped > 0 ? Concat("  dropped ", report.dropped) : "",
                          report.accuracy ? "  test accuracy " + Percent(*report.accuracy) : ""));
  };
}

}  // namespace muster::internal
