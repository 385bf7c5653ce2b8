// Records of comma-separated values, as RFC 4180 has them.
#include "muster/kernels/text/csv.h"

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/kernels/support/elements.h"
#include "muster/kernels/text/strings.h"
#include "muster/kernels/text/text_ops.h"

namespace muster::internal {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Takes a field that starts with a quote from the front of `rest`.
absl::StatusOr<std::string> TakeQuotedField(std::string_view& rest) {
  std::string field;
  while (true) {
    const size_t closing = rest.find('"', 1);
    if (closing == kNowhere) return InvalidArgument("a quoted field has no closing quote");
    field += rest.substr(1, closing - 1);
    rest.remove_prefix(closing + 1);
    if (!rest.starts_with('"')) return field;
    field += '"';
  }
}

struct CsvDecoder {
  // Takes a field, and the delimiter after it, from the front of `rest`.
  absl::StatusOr<std::string> TakeField(std::string_view& rest) const {
    std::string field;
    if (quotes && rest.starts_with('"')) {
      MUSTER_ASSIGN_OR_RETURN(field, TakeQuotedField(rest));
      if (!rest.empty() && rest[0] != delimiter) {
        return InvalidArgument("a quote inside a quoted field must be doubled");
      }
    } else {
      field = rest.substr(0, rest.find(delimiter));
      if (field.find_first_of(quotes ? "\r\n\"" : "\r\n") != kNowhere) {
        return InvalidArgument("the field ", Quote(field), " must be in quotes");
      }
      rest.remove_prefix(field.size());
    }
    if (!rest.empty()) rest.remove_prefix(1);
    return field;
  }

  absl::StatusOr<std::vector<std::string>> SelectedFields(std::string_view record) const {
    std::vector<std::string> fields;
    int64_t column = 0;
    const auto wants_more = [&] { return selected.empty() || fields.size() < selected.size(); };
    const auto offer = [&](std::string field) {
      if (selected.empty() || selected[fields.size()] == column) fields.push_back(std::move(field));
      ++column;
    };
    for (std::string_view rest = record; !rest.empty() && wants_more();) {
      if (rest[0] == '\r' || rest[0] == '\n') {
        rest.remove_prefix(1);
        continue;
      }
      MUSTER_ASSIGN_OR_RETURN(std::string field, TakeField(rest));
      offer(std::move(field));
    }
    if (record.ends_with(delimiter) && wants_more()) offer("");
    return fields;
  }

  absl::Status DecodeRecord(const KernelContext& context, int64_t index,
                            std::span<Tensor> columns) const {
    MUSTER_ASSIGN_OR_RETURN(std::vector<std::string> fields,
                            SelectedFields(context.input(0).data<std::string>()[index]));
    if (fields.size() != columns.size()) {
      return InvalidArgument("expected ", columns.size(), " fields, but found ", fields.size());
    }
    for (int i = 0; i < std::ssize(fields); ++i) {
      MUSTER_RETURN_IF_ERROR(Annotate(
          StoreCsvField(std::move(fields[i]), missing, context.input(i + 1), columns[i], index),
          "field ", i));
    }
    return absl::OkStatus();
  }

  absl::Status operator()(KernelContext& context) const {
    const Tensor& records = context.input(0);
    MUSTER_RETURN_IF_ERROR(ExpectDType(records, DType::kString, "records"));
    std::vector<Tensor> columns;
    for (int i = 1; i < context.num_inputs(); ++i) {
      const Tensor& fallback = context.input(i);
      MUSTER_RETURN_IF_ERROR(ExpectCsvDefault(fallback));
      MUSTER_ASSIGN_OR_RETURN(columns.emplace_back(),
                              Tensor::Allocate(fallback.dtype(), records.shape()));
    }
    for (int64_t i = 0; i < records.size(); ++i) {
      MUSTER_RETURN_IF_ERROR(Annotate(DecodeRecord(context, i, columns), "record ", i));
    }
    for (int i = 0; i < std::ssize(columns); ++i) context.SetOutput(i, std::move(columns[i]));
    return absl::OkStatus();
  }

  char delimiter;
  bool quotes;
  std::string missing;
  std::vector<int64_t> selected;  // Empty for all columns.
};

absl::StatusOr<Kernel> MakeDecodeCsv(NodeInfo& node) {
  const auto delimiter = node.Get<std::string>("field_delim", ",");
  if (delimiter.size() != 1) {
    return InvalidArgument("field_delim must be one byte, but is ", Quote(delimiter));
  }
  auto selected = node.Get<std::vector<int64_t>>("select_cols", {});
  if (!selected.empty() &&
      (std::ssize(selected) != node.num_outputs() || selected[0] < 0 ||
       std::ranges::adjacent_find(selected, std::greater_equal()) != selected.end())) {
    return InvalidArgument("select_cols must name one column an output, in rising order");
  }
  return CsvDecoder{delimiter[0], node.Get("use_quote_delim", true),
                    node.Get<std::string>("na_value", ""), std::move(selected)};
}

}  // namespace

absl::Status StoreCsvField(std::string field, std::string_view missing, const Tensor& fallback,
                           Tensor& out, int64_t index) {
  if (field.empty() || field == missing) {
    if (fallback.size() == 0) return InvalidArgument("a required field is missing");
    CopyElements(fallback, 0, 1, out, index);
  } else if (out.dtype() == DType::kString) {
    out.mutable_data<std::string>()[index] = std::move(field);
  } else {
    return ParseNumber(field, out, index);
  }
  return absl::OkStatus();
}

absl::Status ExpectCsvDefault(const Tensor& fallback) {
  if (fallback.rank() <= 1 && fallback.size() <= 1) return absl::OkStatus();
  return InvalidArgument("a default must be one value or none, but is ", fallback.TypeString());
}

void AddCsvOps(OpTable& ops) {
  ops.Add("DecodeCSV", "records, record_defaults*OUT_TYPE -> output*OUT_TYPE", MakeDecodeCsv,
          {.shape_from_data = true, .expands = true});
}

}  // namespace muster::internal
