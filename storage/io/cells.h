// The cells of one line of delimited text, and the numbers in them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace mxpool {

struct Cells {
  enum class Keep { kTrimmed, kVerbatim };

  // kVerbatim keeps no-break spaces, and the padding inside quotes.
  void Split(std::string_view line, char separator, Keep keep = Keep::kTrimmed);

  std::vector<std::string> texts;  // without the empty ones at the end
  size_t count = 0;                // with them
  bool quote_is_open = false;
};

// Whether it was meant as a number, even if it is a bad one, a missing one or a spreadsheet's
// error.
bool LooksNumeric(std::string_view cell);

// "1,234,567" without its marks. One point alone may as well be a decimal point, so it stays.
std::string Ungrouped(const std::string& text);

}  // namespace mxpool
