/* Prints, as JSON, where the CPython whose headers it is compiled against keeps what the census reads. The names are
 * those of `Layout` in `dump/census/python/layouts.rs`. What is the same in every version is asserted here. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#include <stdio.h>
#include <structmember.h>

#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_object.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#endif

#define VALUE(name, value) printf("\"%s\": %zu, ", #name, (size_t)(value))
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))
#define AT(type, field, offset) _Static_assert(offsetof(type, field) == (offset), #type "." #field)

AT(PyObject, ob_type, 8);
AT(PyVarObject, ob_size, 16);
AT(PyTypeObject, tp_name, 24);
AT(PyTypeObject, tp_basicsize, 32);
AT(PyTypeObject, tp_itemsize, 40);
AT(PyTypeObject, tp_flags, 168);
AT(PyTypeObject, tp_weaklistoffset, 208);
AT(PyTypeObject, tp_members, 240);
AT(PyTypeObject, tp_base, 256);
AT(PyTypeObject, tp_dict, 264);
AT(PyTypeObject, tp_dictoffset, 288);
AT(PyTypeObject, tp_bases, 336);
AT(PyTypeObject, tp_mro, 344);
AT(PyMemberDef, type, 8);
AT(PyMemberDef, offset, 16);
AT(PyListObject, ob_item, 24);
AT(PyListObject, allocated, 32);
AT(PyDictObject, ma_keys, 32);
AT(PyDictObject, ma_values, 40);
AT(PySetObject, mask, 32);
AT(PySetObject, table, 40);
AT(PyByteArrayObject, ob_alloc, 24);
AT(PyCellObject, ob_ref, 16);
AT(PyASCIIObject, state, 32);
AT(PyTracebackObject, tb_next, 16);
AT(PyBaseExceptionObject, args, 24);
_Static_assert(sizeof(PyMemberDef) == 40 && T_OBJECT == 6 && T_OBJECT_EX == 16, "members");
_Static_assert(sizeof(setentry) == 16 && offsetof(setentry, key) == 0 && PySet_MINSIZE == 8, "sets");
_Static_assert(Py_TPFLAGS_HEAPTYPE == 1 << 9 && Py_TPFLAGS_READY == 1 << 12 && Py_TPFLAGS_HAVE_GC == 1 << 14 &&
                   Py_TPFLAGS_TYPE_SUBCLASS == 1UL << 31,
               "flags");
#if PY_MINOR_VERSION >= 11
AT(PyDictKeysObject, dk_log2_index_bytes, 9);
AT(PyDictKeysObject, dk_kind, 10);
AT(PyDictKeysObject, dk_usable, 16);
AT(PyDictKeysObject, dk_nentries, 24);
AT(PyDictKeysObject, dk_indices, 32);
AT(PyFrameObject, f_back, 16);
AT(PyFrameObject, f_frame, 24);
_Static_assert(DICT_KEYS_GENERAL == 0 && Py_TPFLAGS_MANAGED_DICT == 1 << 4, "constants");
#endif
#if PY_MINOR_VERSION >= 13
AT(PyDictValues, valid, 3);
_Static_assert(Py_TPFLAGS_INLINE_VALUES == 1 << 2 && MANAGED_DICT_OFFSET == -24, "attributes");
#endif

int main(void) {
    printf("{");
    FIELD(tuple_items, PyTupleObject, ob_item);
    FIELD(function_defaults, PyFunctionObject, func_defaults);
    FIELD(function_keyword_defaults, PyFunctionObject, func_kwdefaults);
    FIELD(exception_traceback, PyBaseExceptionObject, traceback);
    FIELD(exception_context, PyBaseExceptionObject, context);
    FIELD(exception_cause, PyBaseExceptionObject, cause);
    FIELD(code_flags, PyCodeObject, co_flags);
#if PY_MINOR_VERSION >= 11
    FIELD(shared_keys, PyHeapTypeObject, ht_cached_keys);
    FIELD(values, PyDictValues, values);
    FIELD(frame_locals, _PyInterpreterFrame, localsplus);
    FIELD(code_variables, PyCodeObject, co_localsplusnames);
    FIELD(generator_frame, PyGenObject, gi_iframe);
    FIELD(generator_state, PyGenObject, gi_frame_state);
    VALUE(generator_cleared, FRAME_CLEARED);
#else
    FIELD(frame_locals, PyFrameObject, f_localsplus);
    FIELD(code_variables, PyCodeObject, co_varnames);
    FIELD(code_cells, PyCodeObject, co_cellvars);
    FIELD(code_free, PyCodeObject, co_freevars);
#endif
    printf("\"minor\": %d}\n", PY_MINOR_VERSION);
}
