#include "muster/sites/policy/pass_review.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/escaping.h"
#include "muster/base/status.h"
#include "muster/builder/support/reductions.h"
#include "muster/executors/support/passes/sink_checks.h"
#include "muster/privacy/support/masking/primitives.h"
#include "muster/serialization/wire.h"
#include "muster/sites/policy/sha256.h"
#include "muster/sites/policy/tensors.h"

namespace muster::internal {
namespace {

// Each is counted, which may take the site a pass over its rows.
constexpr size_t kMostReferences = 1024;

// A change of what a digest covers must change the number, so that earlier approvals lapse.
constexpr std::string_view kDigestPurpose = "muster approval 1";

const Computation::Data* AsReference(const Value& value) {
  return value.is_computation() ? value.computation().As<Computation::Data>() : nullptr;
}

bool IsRealTensor(const Value* value) {
  return value->is_tensor() &&
         (IsInteger(value->tensor().dtype()) || IsFloating(value->tensor().dtype()));
}

// Whether the sink has the very functions of federated_sum.
bool IsPlainSum(const Sink& sink) {
  const absl::StatusOr<Type> type = sink.zero().GetType();
  const absl::StatusOr<Reduction> sum = MakeReduction("federated_sum", type.value_or(Type()));
  return sum.ok() && sink.accumulate() == Value(sum->accumulate) &&
         sink.merge() == Value(sum->merge);
}

class Reviewer {
 public:
  Reviewer(const Pass& pass, const SiteData& data) : pass_(pass), data_(data) {}

  absl::StatusOr<PassReview> Review(bool secure) && {
    if (pass_.timeline) return InvalidArgument("it asks for a trace");
    if (pass_.sinks.empty()) return InvalidArgument("it asks for no result");
    transcript_.Add(secure, pass_.steps.size(), pass_.sinks.size());
    for (const ClientStep& step : pass_.steps) MUSTER_RETURN_IF_ERROR(AddStep(step));
    for (const Sink& sink : pass_.sinks) MUSTER_RETURN_IF_ERROR(AddSink(sink));
    review_.only_statistics = HandsOverOnlyStatistics();
    review_.digest = absl::BytesToHexString(review_.only_statistics ? DigestOfStatistic(secure)
                                                                    : transcript_.Finish());
    return std::move(review_);
  }

 private:
  absl::Status AddStep(const ClientStep& step) {
    transcript_.Add(static_cast<int>(step.kind), step.inputs.size(), step.operands.size());
    for (size_t i = 0; i < step.inputs.size(); ++i) transcript_.Add(step.inputs[i], step.names[i]);
    // The first operand of these kinds is data, and all other operands are functions and settings.
    const bool has_data = step.kind == ClientStep::Kind::kGiven ||
                          step.kind == ClientStep::Kind::kSame ||
                          step.kind == ClientStep::Kind::kSelect;
    std::vector<Tensor>& numbers =
        step.kind == ClientStep::Kind::kGiven ? review_.own_numbers : review_.shared_numbers;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      MUSTER_RETURN_IF_ERROR(has_data && i == 0 ? AddData(step.operands[i], numbers)
                                                : AddFixed(step.operands[i], review_.ops));
    }
    return absl::OkStatus();
  }

  absl::Status AddData(const Value& value, std::vector<Tensor>& numbers) {
    if (value.is_tuple()) {
      transcript_.Add("tuple", value.elements().size());
      for (size_t i = 0; i < value.elements().size(); ++i) {
        transcript_.Add(value.names()[i]);
        MUSTER_RETURN_IF_ERROR(AddData(value[i], numbers));
      }
      return absl::OkStatus();
    }
    if (AsReference(value) != nullptr) return AddReference(value.computation());
    // A model's state is numbers. Text could be a pattern or a key to look for among the rows.
    if (!value.is_tensor() || !IsPlain(value.tensor().dtype())) return AddFixed(value, review_.ops);
    transcript_.Add("numbers", value.tensor().TypeString());
    numbers.push_back(value.tensor());
    return absl::OkStatus();
  }

  absl::Status AddReference(const Computation& reference) {
    const Computation::Data& data = *reference.As<Computation::Data>();
    MUSTER_ASSIGN_OR_RETURN(SiteDataUse use, data_.Explain(data, reference.type()));
    transcript_.Add("data", static_cast<int>(use.kind), use.subject,
                    reference.type() ? reference.type()->ToString() : "");
    if (UseOf(reference) != nullptr) return absl::OkStatus();
    if (use.kind != SiteDataUse::Kind::kRows) {
      // Two histograms with nearly the same edges would show the rows between those, and would look
      // to the owner like one.
      if (statistic_.value_or(use.subject) != use.subject) {
        return InvalidArgument("it asks for several of the site's statistics at once");
      }
      statistic_ = use.subject;
    }
    if (review_.references.size() == kMostReferences) {
      return InvalidArgument("it has more than ", kMostReferences, " references to data");
    }
    review_.references.push_back({reference, std::move(use)});
    return absl::OkStatus();
  }

  absl::Status AddFixed(const Value& value, OpCounts& ops) {
    MUSTER_RETURN_IF_ERROR(CheckCode(value, ops));
    MUSTER_ASSIGN_OR_RETURN(const std::string bytes, SerializeValue(value));
    transcript_.Add("fixed", Sha256Hex(bytes));
    return absl::OkStatus();
  }

  absl::Status AddSink(const Sink& sink) {
    transcript_.Add(static_cast<int>(sink.kind), sink.step);
    if (sink.kind == Sink::Kind::kCollect && GivesOnlyNames(pass_.steps[sink.step])) {
      return absl::OkStatus();
    }
    if (sink.kind == Sink::Kind::kCollect || sink.kind == Sink::Kind::kKeep) {
      return InvalidArgument("it asks for the site's own members, and only aggregates may leave");
    }
    // A fold can compute anything from a member before it adds, so the owner must see its ops too.
    OpCounts of_plain_sum;
    OpCounts& ops = sink.folds() && IsPlainSum(sink) ? of_plain_sum : review_.ops;
    for (const Value& operand : sink.operands) MUSTER_RETURN_IF_ERROR(AddFixed(operand, ops));
    if (!IsAggregate(sink)) {
      return InvalidArgument(
          "it has an ordered fold, or another that is not a sum, a minimum or a maximum");
    }
    if (std::ranges::all_of(LeavesOf(sink.zero()), IsRealTensor)) return absl::OkStatus();
    return InvalidArgument("it has an aggregate of something other than real numbers");
  }

  // Null unless the value is a reference that has been added.
  const SiteDataUse* UseOf(const Value& value) const {
    if (AsReference(value) == nullptr) return nullptr;
    const auto found =
        std::ranges::find(review_.references, value.computation(), &PassReview::Reference::data);
    return found != review_.references.end() ? &found->use : nullptr;
  }

  // Whether the step's member is made of references of this kind.
  bool GivesOnly(const ClientStep& step, SiteDataUse::Kind kind) const {
    if (step.kind != ClientStep::Kind::kGiven) return false;
    const std::vector<const Value*> leaves = LeavesOf(step.operands[0]);
    return !leaves.empty() && std::ranges::all_of(leaves, [&](const Value* leaf) {
      const SiteDataUse* const use = UseOf(*leaf);
      return use != nullptr && use->kind == kind;
    });
  }

  bool GivesOnlyNames(const ClientStep& step) const {
    return !review_.reads_rows() && GivesOnly(step, SiteDataUse::Kind::kNames);
  }

  // Any other function needs an approval of its own, or the driver could use it to single out this
  // site's totals in a masked sum.
  bool HandsOverOnlyStatistics() const {
    const auto gives_statistics = [&](const ClientStep& step) {
      return GivesOnlyNames(step) || GivesOnly(step, SiteDataUse::Kind::kTotals);
    };
    const auto is_plain = [](const Sink& sink) { return !sink.folds() || IsPlainSum(sink); };
    return std::ranges::all_of(pass_.steps, gives_statistics) &&
           std::ranges::all_of(pass_.sinks, is_plain);
  }

  std::string DigestOfStatistic(bool secure) const {
    return Transcript(kDigestPurpose).Add("statistic", secure, *statistic_).Finish();
  }

  const Pass& pass_;
  const SiteData& data_;
  Transcript transcript_{kDigestPurpose};
  std::optional<std::string> statistic_;  // The subject of the references to totals and names.
  PassReview review_;
};

bool IsOfRows(const PassReview::Reference& reference) {
  return reference.use.kind == SiteDataUse::Kind::kRows;
}

}  // namespace

bool PassReview::reads_rows() const { return std::ranges::any_of(references, IsOfRows); }
bool PassReview::reads_statistics() const { return !std::ranges::all_of(references, IsOfRows); }

absl::StatusOr<PassReview> ReviewPass(const Pass& pass, bool secure, const SiteData& data) {
  return Reviewer(pass, data).Review(secure);
}

}  // namespace muster::internal
