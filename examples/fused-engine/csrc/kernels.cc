#include <Python.h>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error Scale(float factor, ffi::Buffer<ffi::F32> x, ffi::ResultBuffer<ffi::F32> y) {
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] = factor * x.typed_data()[i];
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    ScaleHandler, Scale,
    ffi::Ffi::Bind().Attr<float>("factor").Arg<ffi::Buffer<ffi::F32>>().Ret<ffi::Buffer<ffi::F32>>());

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_kernels", nullptr, -1};

PyMODINIT_FUNC PyInit__kernels() {
  PyObject* module = PyModule_Create(&definition);
  if (!module) return nullptr;
  PyModule_AddObject(module, "scale", PyCapsule_New(reinterpret_cast<void*>(ScaleHandler), nullptr, nullptr));
  PyModule_AddStringConstant(module, "built_for", JAX_VERSION);
  return module;
}
