#include "storage/io/table_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "storage/base/text.h"

namespace mxpool {
namespace {

constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

// False if a quote is left open.
bool Split(std::string_view line, char separator, std::vector<std::string>& fields) {
  fields.assign(1, {});
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (c == '"' && (quoted || Trim(fields.back()).empty())) {
      if (quoted && line.substr(i, 2) == "\"\"") {
        fields.back() += line[i++];
      } else {
        quoted = !quoted;
      }
    } else if (c == kNoBreakSpace[0] && line.substr(i, 2) == kNoBreakSpace) {
      fields.back() += ' ';
      ++i;
    } else if (c != separator || quoted) {
      fields.back() += c;
    } else if (separator != ' ' || !fields.back().empty()) {
      fields.emplace_back();
    }
  }
  for (std::string& field : fields) {
    if (!field.empty() && (field[0] <= ' ' || field.back() <= ' '))
      field = std::string(Trim(field));
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return !quoted;
}

std::string AsName(const std::string& field) {
  std::string name = Lowercase(field);
  std::replace(name.begin(), name.end(), ' ', '_');
  return name;
}

std::vector<std::string> AsNames(std::vector<std::string> fields) {
  std::transform(fields.begin(), fields.end(), fields.begin(), AsName);
  return fields;
}

// "1,234,567" without its marks. One point alone may as well be a decimal point, so it stays.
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

// Whether it was meant as a number, even if it is not a good one.
bool LooksNumeric(std::string_view field) {
  const size_t digit = field.find_first_not_of("+-.");
  return digit <= 2 && field[digit] >= '0' && field[digit] <= '9';
}

bool IsComment(std::string_view line) { return StartsWith(Trim(line), "#"); }

}  // namespace

TableReader::TableReader(std::string path, const std::vector<std::string>& names, Header header,
                         size_t max_line_bytes)
    : lines_(std::move(path), max_line_bytes) {
  // Blank lines and comments do not count against the limit.
  while (ahead_.size() <= kMaxLinesAboveData && lines_.Next()) {
    line_number_ = lines_.line_number();
    const std::string& line = lines_.line();
    if (!names.empty() &&
        IsHeader(IsComment(line) ? std::string(Trim(line).substr(1)) : line, names)) {
      ahead_.clear();
      return;
    }
    if (!IsComment(line) && !Trim(line, " \t,;|\"").empty()) ahead_.push_back({line, line_number_});
    if (header == Header::kOptional && !IsComment(line) && IsNumbers(line)) break;
  }
  header_.clear();
  num_columns_ = 0;
  if (header == Header::kRequired) {
    throw InvalidArgument(
        Concat("'", lines_.path(), "' has no header with the columns ", Join(names)));
  }
  StartAtNumbers(names);
}

bool TableReader::IsHeader(const std::string& line, const std::vector<std::string>& names) {
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    // With one name to find, any title that has it as a word would do.
    if (separator == ' ' && names.size() == 1) break;
    separator_ = separator;
    Split(line, separator, fields_);
    header_ = AsNames(fields_);
    num_columns_ = header_.size();
    if (std::all_of(names.begin(), names.end(),
                    [&](const std::string& name) { return FindColumn(name).has_value(); })) {
      return true;
    }
  }
  return false;
}

// Also chooses the separator. A comma comes late, since it may be a decimal one.
bool TableReader::IsNumbers(const std::string& line) {
  const std::string_view content = Trim(line);
  separator_ = ',';
  for (const char separator : {';', '\t', '|', ',', ' '}) {
    if (content.find(separator) == std::string_view::npos) continue;
    separator_ = separator;
    break;
  }
  Split(line, separator_, fields_);
  return !fields_.empty() && std::all_of(fields_.begin(), fields_.end(), LooksNumeric);
}

void TableReader::StartAtNumbers(const std::vector<std::string>& names) {
  const auto first = std::find_if(ahead_.begin(), ahead_.end(),
                                  [&](const Line& line) { return IsNumbers(line.text); });
  if (first == ahead_.end()) {
    // Words alone are a header with no rows. Anything else is a first row with a fault.
    const auto has_number = [&](const Line& line) {
      IsNumbers(line.text);
      return std::any_of(fields_.begin(), fields_.end(), LooksNumeric);
    };
    const auto faulty = std::find_if(ahead_.begin(), ahead_.end(), has_number);
    if (faulty == ahead_.end() && ahead_.size() <= 1) return ahead_.clear();
    const Line& line = faulty != ahead_.end() ? *faulty : ahead_.back();
    throw lines_.Problem(
        Concat("'", Excerpt(line.text), "' is not a row of numbers, nor is any of the first ",
               kMaxLinesAboveData, " lines",
               names.empty() ? "" : ", and no header has the columns " + Join(names)),
        line.number);
  }
  num_columns_ = fields_.size();
  line_number_ = first->number;
  for (auto above = ahead_.begin(); above != first; ++above) {
    Split(above->text, separator_, fields_);
    const bool has_number = std::any_of(fields_.begin(), fields_.end(), LooksNumeric);
    if (has_number && (fields_.size() == num_columns_ || LooksNumeric(fields_[0]))) {
      throw lines_.Problem(
          Concat("'", Excerpt(above->text), "' is neither a header nor a row of numbers"),
          above->number);
    }
    if (above + 1 == first && fields_.size() == num_columns_) header_ = AsNames(fields_);
  }
  ahead_.erase(ahead_.begin(), first);
}

std::optional<size_t> TableReader::FindColumn(const std::string& name) const {
  const auto found = std::find(header_.begin(), header_.end(), AsName(name));
  if (found == header_.end()) return std::nullopt;
  if (std::count(found, header_.end(), *found) > 1) throw Problem("two columns are named " + name);
  return found - header_.begin();
}

bool TableReader::NextRow() {
  for (; !ahead_.empty(); ahead_.pop_front()) {
    line_number_ = ahead_.front().number;
    if (!ReadRow(ahead_.front().text)) continue;
    ahead_.pop_front();
    return true;
  }
  while (lines_.Next()) {
    line_number_ = lines_.line_number();
    if (ReadRow(lines_.line())) return true;
  }
  return false;
}

bool TableReader::ReadRow(const std::string& line) {
  const bool closed = Split(line, separator_, fields_);
  const bool is_row = starts_with_text_ && fields_.size() == num_columns_;
  if (fields_.empty() || (IsComment(line) && !is_row)) return false;
  if (!closed) throw Problem("a quote is not closed on this line");
  if (!LooksNumeric(fields_[0]) && AsNames(fields_) == header_) return false;
  if (fields_.size() > num_columns_) {
    throw Problem(Concat("the row has ", fields_.size(), " fields, but the ",
                         header_.empty() ? "first" : "header", " has ", num_columns_));
  }
  return true;
}

const std::string& TableReader::Text(size_t column) const {
  static const std::string kEmpty;
  return column < fields_.size() ? fields_[column] : kEmpty;
}

InvalidArgument TableReader::BadField(size_t column, const std::string& why) const {
  const std::string name = column < header_.size() && !header_[column].empty()
                               ? header_[column]
                               : Concat("field ", column + 1);
  return Problem(Concat(name, " is '", Excerpt(Text(column)), "', ", why));
}

double TableReader::Number(size_t column) {
  std::string text = Text(column);
  if (const size_t comma = text.find(','); comma != std::string::npos) {
    const std::string digits(Trim(text, "+-"));
    if (!has_decimal_commas_ && Ungrouped(digits) != digits) {
      throw BadField(
          column,
          "in which the comma could be a decimal one or mark thousands; use a point, or no mark");
    }
    has_decimal_commas_ = true;
    text[comma] = '.';
  }
  double value = 0;
  if (!ParseNumber(text, value) || !std::isfinite(value))
    throw BadField(column, "which is not a number");
  return value;
}

int64_t TableReader::Integer(size_t column) const {
  const std::string& field = Text(column);
  int64_t value = 0;
  if (ParseNumber(field, value)) return value;
  const bool negative = StartsWith(field, "-");
  const std::string text = (negative ? "-" : "") + Ungrouped(field.substr(negative ? 1 : 0));
  const size_t point = std::min(text.find_first_of(".,"), text.size());
  if (ParseNumber(std::string_view(text).substr(0, point), value) &&
      text.find_first_not_of('0', std::min(point + 1, text.size())) == std::string::npos) {
    if (text.size() - point != 4 || value == 0 || value <= -1000 || value >= 1000) return value;
    throw BadField(
        column, Concat("which could be ", value, " or ", value, "000; write it without the point"));
  }
  // As NumPy saves it by default. With fewer digits than it has places, it may have been rounded.
  const size_t exponent = text.find_first_of("eE");
  double real = 0;
  if (exponent != std::string::npos && ParseNumber(text, real) && real == std::floor(real) &&
      std::fabs(real) <= 0x1p53 && exponent > Concat(static_cast<int64_t>(real)).size()) {
    return static_cast<int64_t>(real);
  }
  throw BadField(column, "but must be a whole number below 2^63, written out in digits");
}

int64_t TableReader::Index(size_t column, int64_t limit) const {
  const int64_t value = Integer(column);
  if (value < 0 || value >= limit)
    throw BadField(column, Concat("but must be from 0 to ", limit - 1));
  return value;
}

uint64_t TableReader::WholeNumber(size_t column) const {
  const int64_t value = Integer(column);
  if (value < 0) throw BadField(column, "but must be a whole number from 0 on");
  return value;
}

}  // namespace mxpool
