#include "storage/io/table_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <utility>

#include "storage/base/file_descriptor.h"
#include "storage/base/text.h"

namespace mxpool {
namespace {

constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

std::vector<std::string> Split(std::string_view line, char separator) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') {
      if (quoted && line.substr(i, 2) == "\"\"") {
        fields.back() += line[i++];
      } else {
        quoted = !quoted;
      }
    } else if (line.substr(i, 2) == kNoBreakSpace) {
      fields.back() += ' ';
      ++i;
    } else if (line[i] != separator || quoted) {
      fields.back() += line[i];
    } else if (separator != ' ' || !fields.back().empty()) {
      fields.emplace_back();
    }
  }
  for (std::string& field : fields) field = std::string(Trim(field));
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

std::vector<std::string> AsNames(std::vector<std::string> fields) {
  for (std::string& field : fields) {
    field = Lowercase(field);
    std::replace(field.begin(), field.end(), ' ', '_');
  }
  return fields;
}

// "1,234,567" without its marks. One point alone may as well be a decimal point, so it stays.
std::string Ungrouped(const std::string& text, std::string_view marks) {
  const size_t first = text.find_first_not_of("0123456789");
  if (first == 0 || first > 3 || marks.find(text[first]) == std::string_view::npos) return text;
  if ((text.size() - first) % 4 != 0 || (text[first] == '.' && text.size() - first == 4)) {
    return text;
  }
  std::string digits = text.substr(0, first);
  for (size_t at = first; at < text.size(); at += 4) {
    if (text[at] != text[first]) return text;
    digits += text.substr(at + 1, 3);
  }
  return digits;
}

}  // namespace

TableReader::TableReader(std::string path, const std::vector<std::string>& required)
    : path_(std::move(path)), file_(path_, std::ios::binary) {
  if (!file_) throw FileFailure("read", path_, errno);
  if (std::filesystem::is_directory(path_)) throw FileFailure("read", path_, EISDIR);
  if (const int first = file_.peek(); first == 0xFF || first == 0xFE) {
    encoding_ = first == 0xFF ? Encoding::kUtf16Little : Encoding::kUtf16Big;
    file_.ignore(2);
  }

  while (line_number_ <= kMaxLinesAboveHeader && ReadLine()) {
    if (line_.rfind("\xEF\xBB\xBF", 0) == 0) line_.erase(0, 3);
    for (const char separator : {',', ';', '\t', '|', ' '}) {
      separator_ = separator;
      header_ = AsNames(Split(line_, separator));
      if (std::all_of(required.begin(), required.end(),
                      [&](const std::string& name) { return FindColumn(name).has_value(); })) {
        return;
      }
    }
  }
  std::string names;
  for (const std::string& name : required) names += (names.empty() ? "" : ", ") + name;
  throw InvalidArgument(Concat("'", path_, "' has no header with the columns ", names));
}

std::optional<size_t> TableReader::FindColumn(const std::string& name) const {
  const auto found = std::find(header_.begin(), header_.end(), name);
  if (found == header_.end()) return std::nullopt;
  if (std::count(found, header_.end(), name) > 1) throw Problem("two columns are named " + name);
  return found - header_.begin();
}

// Of UTF-16, only ASCII is kept: names and numbers need no more.
int TableReader::NextByte() {
  const int first = file_.rdbuf()->sbumpc();
  if (encoding_ == Encoding::kBytes || first == EOF) return first;
  const int second = file_.rdbuf()->sbumpc();
  if (second == EOF) return EOF;
  const int unit = encoding_ == Encoding::kUtf16Little ? first | second << 8 : first << 8 | second;
  if (unit == 0xA0) return ' ';
  return unit < 0x80 ? unit : '?';
}

bool TableReader::ReadLine() {
  line_.clear();
  int byte = NextByte();
  if (after_carriage_return_ && byte == '\n') byte = NextByte();
  if (byte == EOF) return false;
  ++line_number_;
  for (; byte != EOF && byte != '\n' && byte != '\r'; byte = NextByte()) {
    if (byte == 0) throw Problem("this is not a text file");
    if (line_.size() == kMaxLineBytes) {
      throw Problem(Concat("the line is longer than the limit of ", kMaxLineBytes, " bytes"));
    }
    line_ += static_cast<char>(byte);
  }
  after_carriage_return_ = byte == '\r';
  return true;
}

bool TableReader::NextRow() {
  while (ReadLine()) {
    if (Trim(line_).substr(0, 1) == "#") continue;
    fields_ = Split(line_, separator_);
    if (fields_.empty() || AsNames(fields_) == header_) continue;
    if (fields_.size() > header_.size()) {
      throw Problem(
          Concat("the row has ", fields_.size(), " fields, but the header has ", header_.size()));
    }
    return true;
  }
  return false;
}

const std::string& TableReader::Text(size_t column) const {
  static const std::string kEmpty;
  return column < fields_.size() ? fields_[column] : kEmpty;
}

double TableReader::Number(size_t column) const {
  std::string text = Text(column);
  if (separator_ != ',') std::replace(text.begin(), text.end(), ',', '.');
  double value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size() || !std::isfinite(value)) {
    throw Problem(Concat(header_[column], " is '", Text(column), "', which is not a number"));
  }
  return value;
}

uint64_t TableReader::WholeNumber(size_t column) const {
  const std::string text = Ungrouped(Text(column), ",. '_");
  uint64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const std::string_view rest(stop, text.data() + text.size() - stop);
  if (rest == ".000" && stop - text.data() <= 3) {
    throw Problem(Concat(header_[column], " is '", text, "', which could be ", value, " or ", value,
                         "000; write it without the point"));
  }
  const bool whole = rest.empty() || ((rest[0] == '.' || rest[0] == ',') &&
                                      rest.find_first_not_of('0', 1) == std::string_view::npos);
  if (error != std::errc() || !whole || value > INT64_MAX) {
    throw Problem(Concat(header_[column], " is '", Text(column),
                         "', but must be a whole number from 0 to 2^63, written out in digits"));
  }
  return value;
}

InvalidArgument TableReader::Problem(const std::string& what) const {
  return InvalidArgument{Concat("'", path_, "', line ", line_number_, ": ", what)};
}

}  // namespace mxpool
