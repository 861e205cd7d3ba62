// Reads text line by line as people save it: UTF-8 with or without a byte-order mark, or UTF-16,
// with any line ending.
#pragma once

#include <cstdint>
#include <fstream>
#include <string>

#include "storage/base/error.h"

namespace mxpool {

class MXPOOL_API LineReader {
 public:
  LineReader(std::string path, size_t max_line_bytes);

  // False at the end of the file.
  bool Next();

  const std::string& path() const { return path_; }
  // Without its ending. UTF-16 becomes UTF-8, and other bytes stay as they are.
  const std::string& line() const { return line_; }
  int64_t line_number() const { return line_number_; }

  // An error that names the file and the line, by default the current one.
  InvalidArgument Problem(const std::string& what, int64_t line_number = 0) const;

 private:
  int NextUnit();
  void Append(int unit);

  std::string path_;
  size_t max_line_bytes_;
  std::ifstream file_;
  enum class Encoding { kBytes, kUtf16Little, kUtf16Big } encoding_ = Encoding::kBytes;
  bool after_carriage_return_ = false;
  int64_t line_number_ = 0;
  std::string line_;
};

}  // namespace mxpool
