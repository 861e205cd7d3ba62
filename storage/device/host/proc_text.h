// The text of the kernel's files.
#pragma once

#include <fcntl.h>

#include <charconv>
#include <optional>
#include <string>

#include "storage/base/file_descriptor.h"
#include "storage/base/text.h"

namespace mxpool {

// Empty if it cannot be read. It uses no stream, since malloc may be called under stdio's locks.
inline std::string ReadText(const std::string& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char part[1024];
  for (ssize_t bytes = 0; (bytes = read(file.get(), part, sizeof(part))) > 0;)
    text.append(part, bytes);
  return text;
}

// Returns nullopt for "max" and "-1", which is how cgroups say "no limit".
inline std::optional<size_t> LeadingNumber(std::string_view text) {
  text = Trim(text);
  size_t value = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) return {};
  return value;
}

// The number on the line that starts with `key`.
inline std::optional<size_t> Field(const std::string& text, const std::string& key) {
  const size_t at = ("\n" + text).find("\n" + key);
  if (at == std::string::npos) return std::nullopt;
  return LeadingNumber(std::string_view(text).substr(at + key.size()));
}

// The text from its word of that number on, counted from 0.
inline std::string_view FromWord(std::string_view text, int number) {
  for (; number > 0 && !text.empty(); --number)
    text.remove_prefix(std::min(text.find(' '), text.size() - 1) + 1);
  return text;
}

}  // namespace mxpool
