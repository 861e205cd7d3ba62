#include "python_bindings/hooks/hooks.h"

#include <unistd.h>

#include <atomic>
#include <memory>

#include "storage/frameworks/gpu_blocks.h"
#include "storage/job/job.h"
#include "storage/job/refusals.h"
#include "storage/mxnet/backend.h"

namespace mxpool::hooks {
namespace {

struct Release {
  void operator()(PyObject* object) const { Py_XDECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Release>;

PyObject* Decoded(std::string_view text) {
  return PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
}

template <PyObject* (*kFunction)(PyObject*, PyObject*)>
PyObject* Guarded(PyObject* module, PyObject* arguments) {
  try {
    return kFunction(module, arguments);
  } catch (const OutOfMemory& error) {
    NoteRefusalExplained();
    const Reference facts(Py_BuildValue("Nkk", Decoded(error.what()), error.in_use, error.budget));
    if (facts) PyErr_SetObject(PyExc_MemoryError, facts.get());
  } catch (const std::exception& error) {
    if (const Reference text(Decoded(error.what())); text)
      PyErr_SetObject(PyExc_RuntimeError, text.get());
  }
  return nullptr;
}

// Stands in for importlib's function. Being C, it adds no frame to tracebacks or warnings.
PyObject* FindAndLoad(PyObject* original, PyObject* arguments) {
  const bool is_loaded =
      PyTuple_GET_SIZE(arguments) > 0 &&
      PyDict_GetItem(PyImport_GetModuleDict(), PyTuple_GET_ITEM(arguments, 0)) != nullptr;
  if (is_loaded || FindCaller().is_import) return PyObject_Call(original, arguments, nullptr);
  Job::Get()->BeginImport();
  PyObject* module = PyObject_Call(original, arguments, nullptr);
  PyObject* file = module != nullptr && PyModule_Check(module) != 0
                       ? PyDict_GetItemString(PyModule_GetDict(module), "__file__")
                       : nullptr;
  Job::Get()->EndImport(module != nullptr && (file == nullptr || IsLibraryFile(file)));
  return module;
}

PyObject* ForgivingImports(PyObject* /*module*/, PyObject* find_and_load) {
  static PyMethodDef method{"_find_and_load", Guarded<FindAndLoad>, METH_VARARGS, nullptr};
  if (Job::Get() == nullptr) return Py_NewRef(find_and_load);
  return PyCFunction_New(&method, find_and_load);
}

PyObject* StartInJob(PyObject* /*module*/, PyObject* /*nothing*/) {
  if (Job::Get() == nullptr) Py_RETURN_NONE;
  Job::Get()->ForgiveAll();
  SpillArenas();
  Py_RETURN_NONE;
}

PyObject* FrameworksOfJob(PyObject* /*module*/, PyObject* /*nothing*/) {
  if (Job::Get() == nullptr) Py_RETURN_NONE;
  return Decoded(Job::Get()->ledger().settings.frameworks.c_str());
}

PyObject* LazinessOfJob(PyObject* /*module*/, PyObject* /*nothing*/) {
  const Job* job = Job::Get();
  return PyLong_FromLong(
      static_cast<int>(job != nullptr ? job->ledger().settings.laziness : Laziness::kOnHost));
}

PyObject* TakeRefusal(PyObject* /*module*/, PyObject* client) {
  const char* name = PyUnicode_AsUTF8(client);
  return name != nullptr ? Decoded(Client::Named(name).TakeRefusal()) : nullptr;
}

PyObject* CountRequests(PyObject* /*module*/, PyObject* client) {
  const char* name = PyUnicode_AsUTF8(client);
  return name != nullptr ? PyLong_FromSize_t(Client::Named(name).stats().num_allocs) : nullptr;
}

PyObject* IsMxnetAttached(PyObject* /*module*/, PyObject* /*nothing*/) {
  return PyBool_FromLong(MxnetBackend::Get().is_attached() ? 1 : 0);
}

PyObject* late_error = nullptr;  // a class, which is never released
std::atomic<bool> is_pending{false};

int RaisePending(void* /*unused*/) {
  is_pending = false;
  PyErr_SetNone(late_error);
  return -1;
}

// For an allocator that has no way to fail: makes the thread raise as soon as it runs Python again.
// Waiting for the GIL could deadlock, so a thread without the GIL can do this only if it is the
// main thread.
void RaiseAfterwards() {
  if (Py_IsInitialized() == 0) return;
  if (PyGILState_Check() != 0) {
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), late_error);
  } else if (gettid() == getpid() && !is_pending.exchange(true)) {
    is_pending = Py_AddPendingCall(RaisePending, nullptr) == 0;
  }
}

PyObject* HookThatRaises(PyObject* /*module*/, PyObject* type) {
  late_error = Py_NewRef(type);
  return PyLong_FromVoidPtr(reinterpret_cast<void*>(&RaiseAfterwards));
}

// A block on a GPU, for a framework whose allocator is a Python function. The stream must outlive
// it.
class GpuBlock {
 public:
  GpuBlock(const char* client, int gpu, size_t bytes, void* stream)
      : client_(Client::Named(client)),
        blocks_(GpuBlocks::Get(gpu)),
        stream_(stream),
        data_(blocks_.Allocate(client_, bytes, stream_)) {
    if (stream_ != nullptr) blocks_.RecordStream(data_, stream_);
  }
  GpuBlock(const GpuBlock&) = delete;
  GpuBlock& operator=(const GpuBlock&) = delete;

  ~GpuBlock() {
    try {
      blocks_.Free(client_, data_, stream_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The device is lost, which the next request reports, or the process is ending.
    }
  }

  void* data() const { return data_; }

 private:
  Client& client_;
  GpuBlocks& blocks_;
  void* stream_;
  void* data_;
};

PyObject* AllocateOnGpu(PyObject* /*module*/, PyObject* arguments) {
  const char* client = nullptr;
  int gpu = 0;
  size_t bytes = 0;
  uintptr_t stream = 0;
  if (PyArg_ParseTuple(arguments, "sikk", &client, &gpu, &bytes, &stream) == 0) return nullptr;
  auto block = std::make_unique<GpuBlock>(client, gpu, bytes, PointerTo(stream));
  PyObject* owner = PyCapsule_New(block.get(), nullptr, [](PyObject* capsule) {
    delete static_cast<GpuBlock*>(PyCapsule_GetPointer(capsule, nullptr));
  });
  if (owner == nullptr) return nullptr;
  return Py_BuildValue("kN", AddressOf(block.release()->data()), owner);
}

PyMethodDef methods[] = {{"add_library_folder", Guarded<AddLibraryFolder>, METH_O, nullptr},
                         {"forgiving_imports", Guarded<ForgivingImports>, METH_O, nullptr},
                         {"start_in_job", Guarded<StartInJob>, METH_NOARGS, nullptr},
                         {"frameworks_of_job", Guarded<FrameworksOfJob>, METH_NOARGS, nullptr},
                         {"laziness_of_job", Guarded<LazinessOfJob>, METH_NOARGS, nullptr},
                         {"take_refusal", Guarded<TakeRefusal>, METH_O, nullptr},
                         {"count_requests", Guarded<CountRequests>, METH_O, nullptr},
                         {"serve_numpy", Guarded<ServeNumpy>, METH_O, nullptr},
                         {"is_mxnet_attached", Guarded<IsMxnetAttached>, METH_NOARGS, nullptr},
                         {"hook_that_raises", Guarded<HookThatRaises>, METH_O, nullptr},
                         {"hook_that_pushes", HookThatPushes, METH_VARARGS, nullptr},
                         {"hook_before_write", HookBeforeWrite, METH_O, nullptr},
                         {"allocate_on_gpu", Guarded<AllocateOnGpu>, METH_VARARGS, nullptr},
                         {}};
PyModuleDef definition{PyModuleDef_HEAD_INIT,
                       "mxpool._hooks",
                       nullptr,
                       -1,
                       methods,
                       nullptr,
                       nullptr,
                       nullptr,
                       nullptr};

}  // namespace
}  // namespace mxpool::hooks

PyMODINIT_FUNC PyInit__hooks() {
  using namespace mxpool;
  hooks::Reference module(PyModule_Create(&hooks::definition));
  const hooks::Reference versions(Py_BuildValue("ii", kMxnetVersions.first, kMxnetVersions.second));
  PyObject* has_cuda = MxnetBackend::Serves(Context::Gpu()) ? Py_True : Py_False;
  const bool is_whole =
      module && versions &&
      PyModule_AddObjectRef(module.get(), "mxnet_versions", versions.get()) == 0 &&
      PyModule_AddObjectRef(module.get(), "has_cuda", has_cuda) == 0;
  return is_whole ? module.release() : nullptr;
}
