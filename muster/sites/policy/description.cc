#include "muster/sites/policy/description.h"

#include <set>
#include <string_view>

#include "muster/base/support/escape.h"
#include "muster/base/text.h"
#include "muster/sites/policy/tensors.h"

namespace muster::internal {
namespace {

constexpr size_t kMostListedTypes = 12;

std::string Counted(int64_t count, std::string_view noun) {
  return Concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string DescribeNumbers(const std::vector<Tensor>& tensors) {
  if (tensors.empty()) return "no numbers";
  return Concat(Counted(CountElements(tensors), "number"), " (",
                ListTypes(tensors, kMostListedTypes), ")");
}

// All kinds are listed, since the one that matters may be the rarest.
std::string DescribeOps(const OpCounts& ops) {
  if (ops.empty()) return "It runs no function before it adds up.";
  int64_t total = 0;
  std::vector<std::string_view> names;
  for (const auto& [name, count] : ops) {
    total += count;
    names.push_back(name);
  }
  return Concat("It runs ", Counted(total, "operation"),
                ", none of which can open a file, print or use the network: ", Join(names, ", "),
                ".");
}

std::string_view DescribeMasking(bool masked) {
  return masked ? "They leave masked, so the driver gets only their sum over the sites."
                : "They leave unmasked, so the driver sees this site's own.";
}

}  // namespace

std::vector<std::string> DescribePass(const PassReview& review, const Admission& admission,
                                      const SitePolicy& policy, int64_t site_rows) {
  std::vector<std::string> lines;
  std::set<std::string_view> uses;
  for (const auto& reference : review.references) uses.insert(reference.use.words);
  for (const std::string_view words : uses) {
    lines.push_back(Concat("It reads ", EscapeForOneLine(words), "."));
  }
  if (uses.empty()) lines.emplace_back("It reads none of the site's data.");

  if (review.only_statistics) {
    lines.push_back(Concat("The site computes these itself, and each covers at least ",
                           Counted(policy.min_rows, "row"), ". No function of the driver's runs."));
    lines.emplace_back(admission.secure
                           ? "Totals leave masked, but any names of categories leave as they are."
                           : DescribeMasking(false));
    return lines;
  }

  lines.push_back(DescribeOps(review.ops));
  if (!review.shared_numbers.empty()) {
    lines.push_back(
        Concat("Each time, the driver may choose anew ", DescribeNumbers(review.shared_numbers),
               ", such as a model's weights or a threshold. An approval covers all their values."));
  }
  if (!review.own_numbers.empty()) {
    lines.push_back(Concat("Each time, the driver may choose ", DescribeNumbers(review.own_numbers),
                           " for this site alone, such as an id or a weight."));
  }
  const std::vector<Tensor> results = TensorsIn(Value::Tuple(admission.zeros));
  lines.push_back(Concat("Each time, ", DescribeNumbers(results), " would leave the site. ",
                         DescribeMasking(admission.masks_all_sums)));
  if (admission.gives_names) lines.emplace_back("The names of categories would leave unmasked.");
  if (admission.adds_noise) {
    lines.push_back(Concat("The site first clips them to a norm of ", policy.noise->clip,
                           " and adds noise, within its budget."));
  } else if (review.reads_rows() && CountElements(results) >= site_rows) {
    lines.push_back(Concat("That is enough numbers to hold a value of each of the site's ",
                           Counted(site_rows, "row"), "."));
  }
  return lines;
}

}  // namespace muster::internal
