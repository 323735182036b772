/* Prints, as JSON, where the CPython whose headers it is compiled against keeps what gputrace reads. The names are those
 * of `gputrace_ebpf::python::Layout`. */
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#include <stdio.h>

#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define VALUE(name, value) printf("\"%s\": %zu, ", #name, (size_t)(value))
#define FIELD(name, type, field) VALUE(name, offsetof(type, field))

#define HEADER_EXTRA (sizeof(PyObject) - 16)
#define IS_AT(type, field, offset) (offsetof(type, field) == (offset) + HEADER_EXTRA)

_Static_assert(IS_AT(PyTypeObject, tp_basicsize, 32) && IS_AT(PyTypeObject, tp_dealloc, 48), "types");
_Static_assert(IS_AT(PyBytesObject, ob_base.ob_size, 16) && IS_AT(PyBytesObject, ob_sval, 32), "bytes");
_Static_assert(IS_AT(PyASCIIObject, length, 16) && IS_AT(PyASCIIObject, state, 32), "strings");
#if PY_MINOR_VERSION >= 13
_Static_assert(offsetof(_PyRuntimeState, debug_offsets.free_threaded) == 16 &&
                   offsetof(_PyRuntimeState, debug_offsets.runtime_state.interpreters_head) == 40 &&
                   offsetof(_PyRuntimeState, debug_offsets.interpreter_state.next) == 64 &&
                   offsetof(_PyRuntimeState, debug_offsets.interpreter_state.threads_head) == 72,
               "published offsets");
#endif
#if PY_MINOR_VERSION >= 14
_Static_assert(FRAME_OWNED_BY_INTERPRETER == 3, "entry frames");
#elif PY_MINOR_VERSION >= 12
_Static_assert(FRAME_OWNED_BY_CSTACK == 3, "entry frames");
#endif

#if PY_MINOR_VERSION <= 11
_Static_assert(offsetof(_PyRuntimeState, gilstate.tstate_current) ==
                   (PY_MINOR_VERSION == 11 ? 496 : 488) + 2 * sizeof(pthread_mutex_t),
               "the holder of the GIL");
#else
_Static_assert(offsetof(PyThreadState, _status) == (PY_MINOR_VERSION == 12 ? 24 : 32), "a thread's status");
#endif

#define GENERATION_0 offsetof(struct _gc_runtime_state, generation0)
#if PY_MINOR_VERSION <= 12
_Static_assert(GENERATION_0 - offsetof(struct _gc_runtime_state, generations) == 72 &&
                   offsetof(struct _gc_runtime_state, collecting) - GENERATION_0 == 104,
               "the collector's flag");
#else
_Static_assert(offsetof(_PyRuntimeState, debug_offsets.interpreter_state.gc) == (PY_MINOR_VERSION == 13 ? 80 : 88) &&
                   offsetof(_PyRuntimeState, debug_offsets.gc.collecting) ==
                       (PY_MINOR_VERSION == 13 ? 576 : PY_MINOR_VERSION == 14 ? 656 : 760),
               "the collector's published offsets");
#endif

static void threads(void) {
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION <= 10
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
    FIELD(thread_frame, PyThreadState, frame);
#else
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
#if PY_MINOR_VERSION <= 12
    FIELD(thread_frame, PyThreadState, cframe);
    FIELD(cframe_frame, _PyCFrame, current_frame);
#else
    FIELD(thread_frame, PyThreadState, current_frame);
#endif
#endif
}

static void frames(void) {
#if PY_MINOR_VERSION <= 10
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_position, PyFrameObject, f_lasti);
#else
    FIELD(frame_previous, _PyInterpreterFrame, previous);
#if PY_MINOR_VERSION <= 12
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_position, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_position, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
    FIELD(frame_entry, _PyInterpreterFrame, is_entry);
#else
    FIELD(frame_entry, _PyInterpreterFrame, owner);
#endif
#endif
}

static void code(void) {
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_first_line, PyCodeObject, co_firstlineno);
#if PY_MINOR_VERSION == 9
    FIELD(code_lines, PyCodeObject, co_lnotab);
#else
    FIELD(code_lines, PyCodeObject, co_linetable);
#endif
#if PY_MINOR_VERSION <= 10
    FIELD(code_name, PyCodeObject, co_name);
    VALUE(code_size, sizeof(PyCodeObject));
#else
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_first_traceable, PyCodeObject, _co_firsttraceable);
    FIELD(code_size, PyCodeObject, co_code_adaptive);
#endif
}

static void thread_local_bytecode(void) {
#if PY_MINOR_VERSION >= 14 && defined(Py_GIL_DISABLED)
    _Static_assert(offsetof(_PyCodeArray, entries) == 8, "copies of the bytecode");
    FIELD(frame_tlbc_index, _PyInterpreterFrame, tlbc_index);
    FIELD(code_tlbc, PyCodeObject, co_tlbc);
#endif
}

int main(void) {
    PyASCIIObject text = {.state = {.kind = 1, .compact = 1, .ascii = 1}};
    unsigned state;
    memcpy(&state, &text.state, sizeof state);
    int shift = __builtin_ctz(state) - 2;
    if (state >> shift != (1 << 2 | 1 << 5 | 1 << 6)) return 1;
    printf("{");
    threads();
    frames();
    code();
    thread_local_bytecode();
    VALUE(header_extra, HEADER_EXTRA);
    VALUE(state_shift, shift);
    VALUE(ascii_size, sizeof(PyASCIIObject));
    VALUE(unicode_size, sizeof(PyCompactUnicodeObject));
    printf("\"minor\": %d}\n", PY_MINOR_VERSION);
}
