// Reads the interpreter's frames where they lie, as faulthandler does. The public functions make
// objects, which needs the GIL and may run the collector, and neither can be had inside malloc.
#include <atomic>
#include <filesystem>
#include <string>
#include <utility>

#include "python_bindings/hooks/hooks.h"
#include "storage/base/text.h"

#define MXPOOL_KNOWS_FRAMES (PY_VERSION_HEX < 0x030F0000)
#define Py_BUILD_CORE
#if PY_VERSION_HEX < 0x030B0000
#include <frameobject.h>
#elif PY_VERSION_HEX < 0x030E0000
#include <internal/pycore_frame.h>
#elif MXPOOL_KNOWS_FRAMES
#include <internal/pycore_interpframe.h>
#endif

namespace mxpool::hooks {
namespace {

constexpr size_t kLongestPath = 120;

// It only grows, so threads without the GIL may read it.
struct Folder {
  std::string path;
  const Folder* next;
};
std::atomic<const Folder*> library_folders{nullptr};

// `spare` holds the text of a path that is not ASCII.
std::string_view TextOf(PyObject* path, std::string& spare) {
  const Py_ssize_t length = PyUnicode_GET_LENGTH(path);
  if (PyUnicode_IS_ASCII(path)) return {static_cast<char*>(PyUnicode_DATA(path)), size_t(length)};
  std::u32string letters;
  for (Py_ssize_t i = 0; i < length; ++i) {
    const Py_UCS4 letter = PyUnicode_READ_CHAR(path, i);
    letters += Py_UNICODE_IS_SURROGATE(letter) ? U'?' : letter;
  }
  return spare = std::filesystem::path(letters).u8string();
}

bool IsLibrary(std::string_view path) {
  for (const Folder* folder = library_folders; folder != nullptr; folder = folder->next) {
    if (StartsWith(path, folder->path)) return true;
  }
  return StartsWith(path, "<") || path.find("/site-packages/") != std::string_view::npos ||
         path.find("/dist-packages/") != std::string_view::npos;
}

struct Place {
  PyCodeObject* code = nullptr;
  int offset = 0;
};

// From the innermost outwards, until `visit` returns false.
template <typename Visit>
void ForEachFrame([[maybe_unused]] PyThreadState* thread, [[maybe_unused]] const Visit& visit) {
#if PY_VERSION_HEX < 0x030B0000
  for (PyFrameObject* frame = thread->frame; frame != nullptr; frame = frame->f_back) {
    if (!visit(Place{frame->f_code, frame->f_lasti * 2})) return;
  }
#elif PY_VERSION_HEX < 0x030D0000
  for (auto* frame = thread->cframe->current_frame; frame != nullptr; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
    if (!visit(Place{frame->f_code, _PyInterpreterFrame_LASTI(frame) * 2})) return;
  }
#elif MXPOOL_KNOWS_FRAMES
  for (auto* frame = thread->current_frame; frame != nullptr; frame = frame->previous) {
    if (_PyFrame_IsIncomplete(frame)) continue;
    if (!visit(Place{_PyFrame_GetCode(frame), _PyInterpreterFrame_LASTI(frame) * 2})) return;
  }
#endif
}

}  // namespace

Caller FindPythonCaller() {
  PyThreadState* thread = Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
  if (thread == nullptr) return {};
  Caller caller;
  Place chosen;
  std::string spare;
  ForEachFrame(thread, [&](Place place) {
    const std::string_view path = TextOf(place.code->co_filename, spare);
    caller.is_import |=
        StartsWith(path, "<frozen importlib") &&
        PyUnicode_CompareWithASCIIString(place.code->co_name, "_find_and_load") == 0;
    // With no file of the user's, the code of `python -c` or else the innermost will do.
    const bool is_users = !IsLibrary(path);
    if (is_users || chosen.code == nullptr || path == "<string>" || path == "<stdin>")
      chosen = place;
    return !is_users;
  });
  if (chosen.code == nullptr) return caller;
  const std::string_view path = TextOf(chosen.code->co_filename, spare);
  const size_t skipped = SaturatingSub(path.size(), kLongestPath);
  caller.line = Interned((skipped > 0 ? "..." : "") + std::string(path.substr(skipped)) + ':' +
                         std::to_string(PyCode_Addr2Line(chosen.code, chosen.offset)));
  return caller;
}

bool IsLibraryFile(PyObject* path) {
  std::string spare;
  return PyUnicode_Check(path) == 0 || IsLibrary(TextOf(path, spare));
}

PyObject* AddLibraryFolder(PyObject* /*module*/, PyObject* folder) {
  if (PyUnicode_Check(folder) == 0) return PyErr_Format(PyExc_TypeError, "a folder is a str");
  std::string spare;
  std::string path = std::string(TextOf(folder, spare)) + '/';
  if (!IsLibrary(path)) library_folders = new Folder{std::move(path), library_folders};
  SetCallerFinder(FindPythonCaller);
  Py_RETURN_NONE;
}

}  // namespace mxpool::hooks
