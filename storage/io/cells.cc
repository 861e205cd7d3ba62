#include "storage/io/cells.h"

#include <algorithm>

#include "storage/base/text.h"

namespace mxpool {

void Cells::Split(std::string_view line, char separator, Keep keep) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  texts.assign(1, {});
  quote_is_open = false;
  bool had_quotes = false;
  const auto trim_last = [&] {
    std::string& text = texts.back();
    if (text.empty() || (keep == Keep::kVerbatim && had_quotes)) return;
    if (text[0] <= ' ' || text.back() <= ' ') text = std::string(Trim(text));
  };
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (c == '"' && quote_is_open && line.substr(i, 2) == "\"\"") {
      texts.back() += line[i++];
    } else if (c == '"' && (quote_is_open || Trim(texts.back()).empty())) {
      if (!quote_is_open) texts.back().clear();
      quote_is_open = !quote_is_open;
      had_quotes = true;
    } else if (c == kNoBreakSpace[0] && keep == Keep::kTrimmed &&
               line.substr(i, 2) == kNoBreakSpace) {
      texts.back() += ' ';
      ++i;
    } else if (c != separator || quote_is_open) {
      if (quote_is_open || !had_quotes || c != ' ') texts.back() += c;
    } else if (separator != ' ' || !texts.back().empty()) {
      trim_last();
      texts.emplace_back();
      had_quotes = false;
    }
  }
  trim_last();
  count = texts.size();
  while (!texts.empty() && texts.back().empty()) texts.pop_back();
}

bool LooksNumeric(std::string_view cell) {
  const size_t digit = cell.find_first_not_of("+-.");
  if (digit <= 2 && cell[digit] >= '0' && cell[digit] <= '9') return true;
  constexpr std::string_view kMissing[] = {
      "nan",    "na",    "n/a",     "null",    "inf",    "-inf",    "#n/a",   "#ref!",
      "#name?", "#num!", "#value!", "#div/0!", "#null!", "#spill!", "#calc!", "#error!"};
  return cell.size() <= 7 &&
         std::count(std::begin(kMissing), std::end(kMissing), Lowercase(cell)) > 0;
}

std::string Ungrouped(const std::string& text) {
  constexpr std::string_view kMarks = ",. '_";
  const size_t first = text.find_first_not_of("0123456789");
  if (first == 0 || first > 3 || kMarks.find(text[first]) == std::string_view::npos) return text;
  if ((text.size() - first) % 4 != 0 || (text[first] == '.' && text.size() - first == 4) ||
      text[0] == '0') {
    return text;
  }
  std::string digits = text.substr(0, first);
  for (size_t at = first; at < text.size(); at += 4) {
    if (text[at] != text[first]) return text;
    digits += text.substr(at + 1, 3);
  }
  return digits;
}

}  // namespace mxpool
