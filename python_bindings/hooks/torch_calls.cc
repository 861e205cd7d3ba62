// The two functions by which adapters/torch_gate.cc calls Python, from inside PyTorch's operators.
#include "python_bindings/hooks/hooks.h"

namespace mxpool::hooks {
namespace {

// They are never released.
PyObject* find_mode = nullptr;
PyObject* push_mode = nullptr;
PyObject* before_write = nullptr;

// The caller cannot take an exception, such as Ctrl-C's, so the thread raises it afterwards.
class InPython {
 public:
  InPython() { PyErr_Fetch(&type_, &value_, &traceback_); }
  InPython(const InPython&) = delete;
  InPython& operator=(const InPython&) = delete;
  ~InPython() {
    if (PyObject* raised = PyErr_Occurred())
      PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), raised);
    PyErr_Restore(type_, value_, traceback_);
    PyGILState_Release(state_);
  }

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
  PyObject* type_ = nullptr;
  PyObject* value_ = nullptr;
  PyObject* traceback_ = nullptr;
};

// The push is made from here, so that no signal handler comes between it and the answer.
bool PushMode(double elements, int kind) {
  const InPython python;
  PyObject* mode = PyObject_CallFunction(find_mode, "di", elements, kind);
  PyObject* done =
      mode != nullptr && mode != Py_None ? PyObject_CallOneArg(push_mode, mode) : nullptr;
  Py_XDECREF(mode);
  Py_XDECREF(done);
  return done != nullptr;
}

void BeforeWrite() {
  const InPython python;
  Py_XDECREF(PyObject_CallNoArgs(before_write));
}

}  // namespace

PyObject* HookThatPushes(PyObject* /*module*/, PyObject* arguments) {
  if (PyArg_ParseTuple(arguments, "OO", &find_mode, &push_mode) == 0) return nullptr;
  Py_INCREF(arguments);
  return PyLong_FromVoidPtr(reinterpret_cast<void*>(&PushMode));
}

PyObject* HookBeforeWrite(PyObject* /*module*/, PyObject* function) {
  before_write = Py_NewRef(function);
  return PyLong_FromVoidPtr(reinterpret_cast<void*>(&BeforeWrite));
}

}  // namespace mxpool::hooks
