// Reads delimited text as people save it: commas, semicolons, tabs, bars or spaces; quotes;
// padding; blank rows; comment lines; and titles at the top.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "storage/io/cells.h"
#include "storage/io/line_reader.h"

namespace mxpool {

class MXPOOL_API TableReader {
 public:
  static constexpr int kMaxLinesAboveData = 20;

  enum class Header { kRequired, kOptional };

  // The header is the first line that has all of `names`, in any order and letter case. If it is
  // optional, some of them will do; and without any, the rows start at the first line of numbers,
  // and a line of as many words just above that is taken as the header.
  TableReader(std::string path, const std::vector<std::string>& names, Header header,
              size_t max_line_bytes);

  // In lower case, with '_' for spaces. Empty if there is none.
  const std::vector<std::string>& header() const { return header_; }
  size_t num_columns() const { return num_columns_; }
  int64_t line_number() const { return line_number_; }
  std::optional<size_t> FindColumn(const std::string& name) const;

  // Moves to the next row that has content. False at the end of the file.
  bool NextRow();

  // Empty where the row is short.
  const std::string& Text(size_t column) const;
  // The same with nothing changed but its quoting.
  std::string Verbatim(size_t column) const;
  double Number(size_t column);
  // These also take "999.0", and digits in groups.
  int64_t Integer(size_t column) const;
  int64_t Index(size_t column, int64_t limit) const;
  uint64_t WholeNumber(size_t column) const;

  // An error that names the file and the current line.
  InvalidArgument Problem(const std::string& what) const {
    return lines_.Problem(what, line_number_);
  }

 private:
  struct Line {
    std::string text;
    int64_t number;
  };

  bool IsHeader(std::string_view line, const std::vector<std::string>& names);
  bool SplitsIntoNumbers(std::string_view line);
  void StartAtNumbers(const std::string& row, const std::string& last_words);
  void RefuseUnlessEmpty(const std::vector<std::string>& names);
  bool IsComment() const;
  bool SplitRow();
  InvalidArgument BadField(size_t column, const std::string& why) const;

  LineReader lines_;
  size_t max_line_bytes_;
  bool holds_numbers_;
  std::vector<Line> ahead_;  // titles while looking for the start, and then the first row
  int64_t line_number_ = 0;
  char separator_ = ',';
  bool has_decimal_commas_ = false;
  bool has_points_like_thousands_ = false;
  size_t num_columns_ = 0;
  std::vector<std::string> header_;
  std::string row_;
  Cells cells_;
};

}  // namespace mxpool
