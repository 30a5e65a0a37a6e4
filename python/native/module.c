/* The part of the Python package that every call of a model goes through: arrays into tensors, the
 * run, and tensors into arrays. Through ctypes, like the rest, it would take a dozen foreign calls.
 * `Native` in python/netkiln/_c.py describes its functions. */
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED /* such a Python has no stable ABI */
#define Py_LIMITED_API 0x030b0000
#endif
#include <Python.h>

#include <string.h>

#include "interrupt.h"

/* The buffer protocol's name for each element type. NumPy has no bfloat16. */
static char FORMATS[KILN_BFLOAT16 + 1][2] = {
    [KILN_FLOAT32] = "f", [KILN_UINT8] = "B",   [KILN_INT8] = "b",   [KILN_UINT16] = "H",
    [KILN_INT16] = "h",   [KILN_INT32] = "i",   [KILN_INT64] = "l",  [KILN_BOOL] = "?",
    [KILN_FLOAT16] = "e", [KILN_FLOAT64] = "d", [KILN_UINT32] = "I", [KILN_UINT64] = "L",
};

static PyObject *asarray, *check, *wrap, *pointer_name, *memory_type;

/* Like every function here that gives false or NULL, it has then set an exception. */
static bool succeeded(kiln_status status) {
    if (status != KILN_OK)
        Py_XDECREF(PyObject_CallFunction(check, "i", (int)status));
    return status == KILN_OK;
}

static void *pointer_of(PyObject *handle) {
    PyObject *number = PyObject_GetAttr(handle, pointer_name);
    void *pointer = number ? PyLong_AsVoidPtr(number) : NULL;
    Py_XDECREF(number);
    if (!pointer && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "the handle is NULL");
    return pointer;
}

/* The base of an array over a tensor. */
typedef struct {
    PyObject base;
    kiln_tensor *tensor;
    bool is_writable;
} memory;

static int memory_get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    const memory *held = (memory *)self;
    kiln_dtype dtype = kiln_tensor_dtype(held->tensor);
    size_t size = kiln_dtype_size(dtype), bytes = kiln_tensor_count(held->tensor) * size;
    if (PyBuffer_FillInfo(buffer, self, kiln_tensor_data(held->tensor), (Py_ssize_t)bytes,
                          !held->is_writable, flags) != 0)
        return -1;
    if ((flags & PyBUF_FORMAT) && (flags & PyBUF_ND)) {
        buffer->format = FORMATS[dtype];
        buffer->itemsize = (Py_ssize_t)size;
        buffer->ndim = kiln_tensor_rank(held->tensor);
        buffer->shape = buffer->ndim ? (Py_ssize_t *)kiln_tensor_dims(held->tensor) : NULL;
        buffer->strides = NULL; /* which means C's order */
    }
    return 0;
}

static void memory_free(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    kiln_tensor_release(((memory *)self)->tensor);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *array_over(kiln_tensor *tensor, bool is_writable) {
    memory *held = (memory *)PyType_GenericAlloc((PyTypeObject *)memory_type, 0);
    if (!held)
        return NULL;
    held->is_writable = is_writable;
    kiln_dtype dtype = kiln_tensor_dtype(tensor);
    PyObject *buffer = NULL, *array = NULL;
    if (succeeded(
            kiln_tensor_cast(tensor, dtype == KILN_BFLOAT16 ? KILN_FLOAT32 : dtype, &held->tensor)))
        buffer = PyMemoryView_FromObject(&held->base); /* NumPy would hide a failure of this */
    if (buffer)
        array = PyObject_CallFunctionObjArgs(asarray, buffer, NULL);
    Py_XDECREF(buffer);
    Py_DECREF(&held->base);
    return array;
}

/* The library may let go of an array on any thread, with or without the GIL. */
static void give_back(void *array) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)array);
    PyGILState_Release(state);
}

/* It uses up `buffer`. A NumPy array's memory stays where it is while the array is held. */
static kiln_tensor *tensor_over(Py_buffer *buffer, kiln_dtype dtype) {
    kiln_tensor *tensor = NULL;
    if (succeeded(kiln_tensor_wrap(dtype, buffer->ndim, (const int64_t *)buffer->shape, buffer->buf,
                                   give_back, buffer->obj, &tensor)))
        Py_INCREF(buffer->obj);
    PyBuffer_Release(buffer);
    return tensor;
}

/* An array that is not dense, aligned and of the wanted type is left to Python's `wrap`. */
static kiln_tensor *input_from(PyObject *array, kiln_dtype wanted) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0)
        PyErr_Clear();
    else if (wanted < KILN_BFLOAT16 && strcmp(buffer.format, FORMATS[wanted]) == 0 &&
             (uintptr_t)buffer.buf % (size_t)buffer.itemsize == 0)
        return tensor_over(&buffer, wanted);
    else
        PyBuffer_Release(&buffer);
    PyObject *handle = PyObject_CallFunction(wrap, "Oi", array, (int)wanted);
    kiln_tensor *tensor = handle ? kiln_tensor_retain(pointer_of(handle)) : NULL;
    Py_XDECREF(handle);
    return tensor;
}

static bool run_session(kiln_session *session, kiln_tensor **inputs, size_t count, bool is_main) {
    kiln_status status = KILN_ERROR_CANCELLED;
    /* A cancelled run changes nothing. So if the program's handler does not raise, start again. */
    while (status == KILN_ERROR_CANCELLED) {
        if (is_main && PyErr_CheckSignals() != 0)
            return false;
        if (is_main)
            interrupt_listen(session);
        PyThreadState *thread = PyEval_SaveThread();
        if (!is_main || !interrupt_was_heard())
            status = kiln_session_run(session, inputs, count);
        if (is_main)
            interrupt_stop_listening();
        PyEval_RestoreThread(thread);
    }
    return succeeded(status);
}

static PyObject *outputs_of(const kiln_session *session) {
    size_t count = 0;
    while (kiln_session_output(session, count))
        count++;
    PyObject *arrays = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; arrays && i < count; i++) {
        PyObject *array = array_over(kiln_session_output(session, i), true);
        if (!array || PyTuple_SetItem(arrays, (Py_ssize_t)i, array) != 0)
            Py_CLEAR(arrays);
    }
    return arrays;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *handle, *arrays, *dtypes;
    int is_main;
    if (!PyArg_ParseTuple(arguments, "OO!Sp", &handle, &PyTuple_Type, &arrays, &dtypes, &is_main))
        return NULL;
    kiln_session *session = pointer_of(handle);
    if (!session)
        return NULL;
    Py_ssize_t count = PyBytes_Size(dtypes), made = 0;
    kiln_tensor **inputs = PyMem_Calloc((size_t)count, sizeof(kiln_tensor *));
    if (!inputs)
        return PyErr_NoMemory();
    for (; made < count; made++) {
        PyObject *array = PyTuple_GetItem(arrays, made);
        kiln_dtype wanted = (unsigned char)PyBytes_AsString(dtypes)[made];
        inputs[made] = array ? input_from(array, wanted) : NULL;
        if (!inputs[made])
            break;
    }
    bool has_run = made == count && run_session(session, inputs, (size_t)count, is_main);
    while (made > 0)
        kiln_tensor_release(inputs[--made]);
    PyMem_Free(inputs);
    return has_run ? outputs_of(session) : NULL;
}

static PyObject *lend(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *array;
    int dtype;
    Py_buffer buffer;
    if (!PyArg_ParseTuple(arguments, "Oi", &array, &dtype) ||
        PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS) != 0)
        return NULL;
    kiln_tensor *tensor = tensor_over(&buffer, (kiln_dtype)dtype);
    PyObject *pointer = tensor ? PyLong_FromVoidPtr(tensor) : NULL;
    if (!pointer)
        kiln_tensor_release(tensor);
    return pointer;
}

static PyObject *view(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long tensor;
    int is_writable;
    if (!PyArg_ParseTuple(arguments, "kp", &tensor, &is_writable))
        return NULL;
    return array_over((kiln_tensor *)tensor, is_writable); // NOLINT(performance-no-int-to-ptr)
}

static bool import(const char *module_name, const char *name, PyObject **value) {
    PyObject *module = PyImport_ImportModule(module_name);
    *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return *value != NULL;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, (void *)memory_get_buffer}, {Py_tp_dealloc, (void *)memory_free}, {0}};
    static PyType_Spec spec = {"netkiln._native.Memory", sizeof(memory), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    static PyMethodDef functions[] = {{"run", run, METH_VARARGS},
                                      {"lend", lend, METH_VARARGS},
                                      {"view", view, METH_VARARGS},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "netkiln._native", NULL, -1, functions};

    if (!import("numpy", "asarray", &asarray) || !import("netkiln._c", "check", &check) ||
        !import("netkiln._arrays", "wrap", &wrap))
        return NULL;
    pointer_name = PyUnicode_InternFromString("_as_parameter_");
    memory_type = pointer_name ? PyType_FromSpec(&spec) : NULL;
    if (!memory_type)
        return NULL;
    return interrupt_prepare() ? PyModule_Create(&definition) : PyErr_NoMemory();
}
