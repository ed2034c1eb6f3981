/* The least that a hook can do, in C: skip a nested call, or note the time before and after an outermost one. */
#include <Python.h>
#include <stddef.h>
#include <time.h>

#define ENTRIES 1024

typedef struct {
    PyObject_HEAD
    PyObject *original;
    vectorcallfunc call;
} Hook;

static _Thread_local int depth;
static struct timespec entries[ENTRIES];
static unsigned written;

static PyObject *call(PyObject *self, PyObject *const *args, size_t count, PyObject *names) {
    int is_outermost = !depth++;
    if (is_outermost) clock_gettime(CLOCK_MONOTONIC, &entries[written++ % ENTRIES]);
    PyObject *result = PyObject_Vectorcall(((Hook *)self)->original, args, count, names);
    if (is_outermost) clock_gettime(CLOCK_MONOTONIC, &entries[written++ % ENTRIES]);
    depth--;
    return result;
}

static PyObject *bind(PyObject *self, PyObject *instance, PyObject *type) {
    return instance ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyTypeObject HookType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "Hook",
    .tp_basicsize = sizeof(Hook),
    .tp_flags = Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_vectorcall_offset = offsetof(Hook, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = bind,
};

PyObject *wrap(PyObject *original) {
    Hook *hook = PyType_Ready(&HookType) ? NULL : PyObject_New(Hook, &HookType);
    if (hook) hook->original = Py_NewRef(original), hook->call = call;
    return (PyObject *)hook;
}
