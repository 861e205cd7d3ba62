// Reads delimited text as people save it: UTF-8 with or without a byte-order mark, or UTF-16; any
// line ending; commas, semicolons, tabs, bars or spaces; quotes; padding; blank rows; comment
// lines; and titles above the header.
#pragma once

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "storage/base/error.h"

namespace mxpool {

class TableReader {
 public:
  static constexpr size_t kMaxLineBytes = size_t{1} << 16;
  static constexpr int kMaxLinesAboveHeader = 20;

  // The header is the first line that names all of `required`, in any order and letter case.
  TableReader(std::string path, const std::vector<std::string>& required);

  std::optional<size_t> FindColumn(const std::string& name) const;

  // Moves to the next row that has content. False at the end of the file.
  bool NextRow();
  // Empty where the row is short.
  const std::string& Text(size_t column) const;
  double Number(size_t column) const;
  // Also takes "999.0", and digits in groups.
  uint64_t WholeNumber(size_t column) const;

  // An error that names the file and the current line.
  InvalidArgument Problem(const std::string& what) const;

 private:
  int NextByte();
  bool ReadLine();

  std::string path_;
  std::ifstream file_;
  enum class Encoding { kBytes, kUtf16Little, kUtf16Big } encoding_ = Encoding::kBytes;
  bool after_carriage_return_ = false;
  int64_t line_number_ = 0;
  std::string line_;
  char separator_ = ',';
  std::vector<std::string> header_;
  std::vector<std::string> fields_;
};

}  // namespace mxpool
