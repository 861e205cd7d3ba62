#include <dmlc/logging.h>

#include <cstring>

#include "mxpool/search.h"
#include "ops/engine/plan/interrupt.h"
#include "python_bindings/module/bindings.h"
#include "storage/base/error.h"

namespace mxpool::python {
namespace {

template <typename... Details>
void Raise(const char* type_name, const std::string& message, Details... details) {
  const nb::object type = nb::module_::import_("mxpool._errors").attr(type_name);
  // A message may quote a path or a file's bytes, which need not be UTF-8.
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(
      message.data(), static_cast<Py_ssize_t>(message.size()), "backslashreplace"));
  PyErr_SetObject(type.ptr(), type(text, details...).ptr());
}

void Translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const search::TooManyPairs& error) {
    Raise("TooManyPairsError", error.what(), error.requested, error.budget, error.in_use,
          error.threshold);
  } catch (const OutOfMemory& error) {
    Raise("OutOfMemoryError", error.what(), error.requested, error.budget, error.in_use);
  } catch (const InvalidArgument& error) {
    Raise("InvalidValueError", error.what());
  } catch (const OutOfRange& error) {
    Raise("InvalidIndexError", error.what());
  } catch (const Unsupported& error) {
    Raise("UnsupportedError", error.what());
  } catch (const FileError& error) {
    Raise("FileError", error.what(), error.error_number);
  } catch (const Error& error) {
    Raise("MXNetError", error.what());
  } catch (const dmlc::Error& error) {
    const char* after_time = std::strchr(error.what(), ' ');
    Raise("MXNetError", StrCat("a bug in mxpool, at", after_time ? after_time : error.what()));
  }
}

}  // namespace
}  // namespace mxpool::python

NB_MODULE(_core, module) {
  namespace python = mxpool::python;
  // Arrays that daemon threads hold at exit are no leak that a user could mend.
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::Translate);
  mxpool::SetInterruptCheck(python::CheckSignals);
  module.attr("version") = MXPOOL_VERSION;
  python::BindStorage(module);
  python::BindArrays(module);
  python::BindFunctions(module);
  python::BindOperators(module);
  python::BindGraphs(module);
  python::BindInference(module);
  python::BindFiles(module);
  python::BindPickling(module);
  python::BindInterop(module);
  python::BindSearch(module);
  python::BindTraining(module);
  python::BindWideLoss(module);
  python::BindCustom(module);
  python::BindCapsules(module);
  python::BindFrameworks(module);
  python::BindNodes(module);
  python::BindTextList(module);
}
