// Reads lines of a label and `column:value` pairs. Columns count from 0 and may come in any order.
#pragma once

#include <cstdint>
#include <vector>

#include "storage/io/line_reader.h"

namespace mxpool {

struct SparseRows {
  std::vector<double> labels;
  std::vector<double> values;
  std::vector<int64_t> indices;
  std::vector<int64_t> indptr{0};
};

class MXPOOL_API LibsvmReader {
 public:
  LibsvmReader(std::string path, int64_t num_columns, size_t max_line_bytes);

  // Fewer than `count` only at the end of the file.
  SparseRows Read(int64_t count);

 private:
  void ReadRow(std::string_view line, SparseRows& rows);

  LineReader lines_;
  int64_t num_columns_;
  int lines_above_data_ = 0;  // -1 once the data has started
};

}  // namespace mxpool
