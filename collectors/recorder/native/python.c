/* The Python lines from which mpi4py is called.
 *
 * mpi4py lets go of the GIL just before each MPI call. That is the last moment at which the
 * interpreter may be asked, so its import of PyEval_SaveThread comes here. Only public functions
 * of CPython are used, and no structure's layout.
 */
#include "recorder.h"

enum { PYTHON_DEPTH = 3 };

static void *(*save_thread)(void), *(*current_frame)(void), *(*pending_error)(void);
static void *(*code_of)(void *), *(*caller_of)(void *), *(*attribute_of)(void *, const char *);
static const char *(*text_of)(void *, ptrdiff_t *);
static int (*line_of)(void *);
static void (*hold)(void *), (*release)(void *), (*clear_error)(void);
static __thread uint64_t callers[DEPTH] __attribute__((tls_model("initial-exec")));

static void copy_attribute(void *code, const char *name, char *room, size_t size) {
    void *value = attribute_of(code, name);
    const char *text = value ? text_of(value, NULL) : NULL;
    for (size_t at = 0; text && text[at] && at < size - 1; at++) room[at] = text[at];
    if (!text) clear_error();
    release(value);
}

/* Returns a frame as its line and the place of its function in the table, or 0. */
static uint64_t encoded(void *frame) {
    bool is_new;
    void *code = code_of(frame);
    struct python_code *known = ENTRY_FOR(record.python_codes, mixed(0, (uintptr_t)code), &is_new);
    if (is_new) {
        hold(code); /* so that no other code gets its address */
        copy_attribute(code, "co_name", known->function, sizeof known->function);
        copy_attribute(code, "co_filename", known->file, sizeof known->file);
    }
    release(code);
    return known ? PYTHON_FRAME | (uint64_t)(known - record.python_codes) << 32 | (uint32_t)line_of(frame) : 0;
}

static void *note_callers_and_save_thread(void) {
    void *frame = pending_error() ? NULL : current_frame();
    hold(frame);
    for (int depth = 0; depth < PYTHON_DEPTH; depth++) {
        callers[depth] = frame ? encoded(frame) : 0;
        void *caller = frame && depth + 1 < PYTHON_DEPTH ? caller_of(frame) : NULL;
        release(frame);
        frame = caller;
    }
    return save_thread();
}

const uint64_t *python_callers(void) { return callers[0] ? callers : NULL; }

/* Returns what to call in place of PyEval_SaveThread, or NULL to leave that alone. */
void *python_hook_for(void *target) {
    if (save_thread) return NULL; /* a process has one mpi4py */
    save_thread = target;
#define FIND(variable, name) (variable = definition_of(name, false))
    bool has_all = FIND(current_frame, "PyEval_GetFrame") && FIND(pending_error, "PyErr_Occurred") &&
                   FIND(code_of, "PyFrame_GetCode") && FIND(caller_of, "PyFrame_GetBack") &&
                   FIND(attribute_of, "PyObject_GetAttrString") && FIND(text_of, "PyUnicode_AsUTF8AndSize") &&
                   FIND(line_of, "PyFrame_GetLineNumber") && FIND(hold, "Py_IncRef") &&
                   FIND(release, "Py_DecRef") && FIND(clear_error, "PyErr_Clear");
    return has_all ? (void *)note_callers_and_save_thread : NULL;
}
