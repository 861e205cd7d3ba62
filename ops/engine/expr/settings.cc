#include "ops/engine/expr/settings.h"

#include "storage/base/arithmetic.h"
#include "storage/base/text.h"

namespace mxpool {

void SettingsWriter::operator()(const char* /*name*/, const Number& value) {
  numbers_.insert(numbers_.end(), {BitCast<int64_t>(value.real), value.whole});
}

void SettingsWriter::operator()(const char* /*name*/, const Dims& value) {
  numbers_.insert(numbers_.end(), value.begin(), value.end());
}

void SettingsWriter::operator()(const char* /*name*/, const Region& value) {
  for (const Axis& axis : value) numbers_.insert(numbers_.end(), {axis.start, axis.step});
}

void SettingsWriter::operator()(const char* /*name*/, const DenseArray& value) {
  numbers_.push_back(static_cast<int64_t>(AddressOf(value.data())));
}

void SettingsReader::operator()(const char* name, Number& value) {
  value.real = BitCast<double>(Next(name));
  value.whole = Next(name);
}

void SettingsReader::operator()(const char* name, Dims& value) {
  for (int axis = 0; axis < output_.rank(); ++axis) value.push_back(Next(name));
}

void SettingsReader::operator()(const char* name, Region& value) {
  for (const int64_t count : output_) {
    const int64_t start = Next(name);
    value.push_back({start, Next(name), count});
  }
}

void SettingsReader::operator()(const char* name, DenseArray& /*value*/) {
  throw InvalidArgument(StrCat("this pickle is damaged: '", name, "' cannot be given as numbers"));
}

void SettingsReader::Finish() const {
  if (next_ < numbers_.size()) {
    throw InvalidArgument("this pickle has settings that need a later version of mxpool");
  }
}

int64_t SettingsReader::Next(const char* name) {
  if (next_ == numbers_.size()) {
    throw InvalidArgument(StrCat("this pickle is damaged: it lacks the setting '", name, "'"));
  }
  return numbers_[next_++];
}

void SettingsPrinter::operator()(const char* name, const Number& value) {
  const bool is_whole = value.real == static_cast<double>(value.whole);
  (*this)(name, is_whole ? StrCat(value.whole) : StrCat(value.real));
}

void SettingsPrinter::operator()(const char* name, const Dims& value) {
  (*this)(name, FormatTuple(value.begin(), value.end()));
}

void SettingsPrinter::operator()(const char* name, const Region& value) {
  std::vector<std::string> slices;
  for (const Axis& axis : value) {
    const int64_t stop = axis.start + axis.step * (axis.count - 1) + (axis.step < 0 ? -1 : 1);
    slices.push_back(StrCat(axis.start, ':', stop < 0 ? "" : StrCat(stop),
                            axis.step == 1 ? "" : StrCat(':', axis.step)));
  }
  (*this)(name, StrCat('[', Join(slices), ']'));
}

}  // namespace mxpool
