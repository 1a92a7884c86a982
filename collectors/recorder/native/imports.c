/* Pointing the program's imports of MPI functions at the stubs.
 *
 * Exporting MPI's names would be simpler, but a program that probes for MPI would then find it
 * where there is none. Here each stub goes on to the very function that the import would have
 * reached, which may be another tool's. An import of which that is not sure is left alone.
 */
#include "recorder.h"

#if defined(__x86_64__)
enum { JUMP_SLOT = R_X86_64_JUMP_SLOT, GLOBAL_DATA = R_X86_64_GLOB_DAT };
#else
enum { JUMP_SLOT = R_AARCH64_JUMP_SLOT, GLOBAL_DATA = R_AARCH64_GLOB_DAT };
#endif
enum { STUB_BYTES = 32 };

extern const char stubs[];
static const struct function functions[] = {FUNCTIONS};
static const char *const c_endings[] = {"", "_c", NULL};
static const char *const fortran_endings[] = {
    "_", "__", "_f08_", "_f08ts_", "_f08_large_", "_f08ts_large_", NULL};
static unsigned binding_count;

static bool is_one_of(const char *text, const char *const *choices) {
    for (; *choices; choices++) {
        const char *rest = after_prefix(text, *choices);
        if (rest && !*rest) return true;
    }
    return false;
}

/* Fills in which function a symbol such as MPI_Send or mpi_send_f08_ is, if it is recorded. */
static bool recognise(const char *symbol, struct binding *binding) {
    binding->is_fortran = after_prefix(symbol, "mpi_");
    if (!binding->is_fortran && !after_prefix(symbol, "MPI_")) return false;
    for (unsigned number = 0; number < sizeof functions / sizeof *functions; number++) {
        const char *name = functions[number].name;
        char initial = binding->is_fortran ? name[0] : name[0] - 'a' + 'A';
        const char *ending = symbol[4] == initial ? after_prefix(symbol + 5, name + 1) : NULL;
        if (ending && is_one_of(ending, binding->is_fortran ? fortran_endings : c_endings)) {
            binding->function = functions[number];
            binding->number = number;
            return true;
        }
    }
    return false;
}

static void *stub_for(const struct binding *wanted) {
    unsigned at, count = __atomic_load_n(&binding_count, __ATOMIC_RELAXED);
    for (at = 0; at < count && at < BINDINGS; at++) {
        const struct binding *known = &bindings[at];
        if (known->target == wanted->target && known->number == wanted->number &&
            known->is_fortran == wanted->is_fortran && known->is_from_python == wanted->is_from_python)
            return (void *)(stubs + at * STUB_BYTES);
    }
    at = __atomic_fetch_add(&binding_count, 1, __ATOMIC_RELAXED);
    if (at >= BINDINGS) {
        record.lost_collectives = record.lost_messages = 1;
        return NULL;
    }
    bindings[at] = *wanted;
    record.format = FORMAT;
    return (void *)(stubs + at * STUB_BYTES);
}

static bool is_in_writable_segment(const struct object *object, uintptr_t address) {
    for (const ElfW(Phdr) *header = object->headers; header < object->headers + object->header_count; header++)
        if (header->p_type == PT_LOAD && address - object->base - header->p_vaddr < header->p_memsz)
            return header->p_flags & PF_W;
    return false;
}

/* The dynamic linker has made the whole pages of the RELRO segment read-only. */
static void write_slot(const struct object *object, void **slot, void *value) {
    if (!value || !mprotect || !getpagesize || !is_in_writable_segment(object, (uintptr_t)slot)) return;
    const ElfW(Phdr) *relro = header_of(object, PT_GNU_RELRO);
    uintptr_t size = getpagesize(), page = (uintptr_t)slot & -size;
    uintptr_t start = relro ? object->base + relro->p_vaddr : 0, end = relro ? start + relro->p_memsz : 0;
    bool is_protected = (start & -size) <= page && page < (end & -size);
    if (is_protected && mprotect((void *)page, size, PROT_READ | PROT_WRITE)) return;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    if (is_protected) mprotect((void *)page, size, PROT_READ);
}

static bool is_in_program(uintptr_t address) {
    struct object program;
    return object_numbered(0, &program) && program.start <= address && address < program.end;
}

/* MPI's own files and profilers only pass the program's calls on, so theirs would count twice.
 * They are known by the profiling interface, which they provide or use. */
static bool makes_calls_of_its_own(const struct object *object) {
    if (!definition_of("PMPI_Init", true)) return false; /* a serial build's stand-ins for MPI */
    if (is_in_program(object->start)) return true;
    return !has_name_with(object, "PMPI_") && !has_name_with(object, "pmpi_") &&
           !has_name_with(object, "mca_io_") && !has_name_with(object, "mca_common_");
}

struct file {
    struct object object;
    bool is_initial, is_judged, is_recorded, is_mpi4py;
};

static void redirect(struct file *file, const ElfW(Rela) *relocation, const char *name, bool is_versioned) {
    const struct object *object = &file->object;
    struct binding binding = {0};
    bool releases_gil = is_one_of(name, (const char *const[]){"PyEval_SaveThread", NULL});
    if (!releases_gil && !recognise(name, &binding)) return;
    if (!file->is_judged) {
        file->is_judged = true;
        file->is_recorded = makes_calls_of_its_own(object);
        file->is_mpi4py = file->is_recorded && has_name_with(object, "PyInit_MPI");
    }
    void **slot = (void **)(object->base + relocation->r_offset);
    uintptr_t target = (uintptr_t)*slot;
    bool is_ours = target - (uintptr_t)stubs < BINDINGS * STUB_BYTES;
    if (!file->is_recorded || !target || is_ours) return;
    /* Until its first call, a lazy slot leads back into its own file. */
    if (object->start <= target && target < object->end) {
        bool is_lazy = ELF64_R_TYPE(relocation->r_info) == JUMP_SLOT;
        target = is_lazy && !is_versioned ? (uintptr_t)definition_of(name, file->is_initial) : 0;
    }
    if (!target) return;
    binding.target = (void *)target;
    binding.is_from_python = file->is_mpi4py;
    if (releases_gil)
        write_slot(object, slot, file->is_mpi4py ? python_hook_for(binding.target) : NULL);
    else if (!is_in_program(target)) /* where it is the program's own import, or its own wrapper */
        write_slot(object, slot, stub_for(&binding));
}

static void redirect_table(struct file *file, int64_t table_tag, int64_t size_tag, size_t skipped) {
    const struct object *object = &file->object;
    const ElfW(Rela) *table = dynamic_table(object, table_tag);
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const ElfW(Half) *versions = dynamic_table(object, DT_VERSYM);
    const char *names = dynamic_table(object, DT_STRTAB);
    size_t count = table && symbols && names ? dynamic_value(object, size_tag) / sizeof *table : 0;
    for (size_t at = skipped; at < count; at++) {
        uint32_t type = ELF64_R_TYPE(table[at].r_info), index = ELF64_R_SYM(table[at].r_info);
        if ((type == JUMP_SLOT || type == GLOBAL_DATA) && symbols[index].st_shndx == SHN_UNDEF)
            redirect(file, &table[at], names + symbols[index].st_name, versions && versions[index] > 1);
    }
}

static void redirect_imports(struct file *file) {
    redirect_table(file, DT_JMPREL, DT_PLTRELSZ, 0);
    redirect_table(file, DT_RELA, DT_RELASZ, dynamic_value(&file->object, DT_RELACOUNT));
}

/* Each file calls this, if it exists, just before its constructors. That is how files which are
 * opened later are found: a wrapper of dlopen would change where it searches. A program that is
 * built for gprof has its own, which comes first. */
__attribute__((visibility("default"))) void __gmon_start__(void) {
    struct file file = {0};
    if (!object_at((uintptr_t)__builtin_return_address(0), &file.object)) return;
    forget_unwind_rules(&file.object);
    redirect_imports(&file);
}

__attribute__((constructor)) static void redirect_initial_files(void) {
    struct object object;
    if (!object_numbered(0, &object) || !definition_of("PMPI_Init", true)) return;
    for (int number = 0; object_numbered(number, &object); number++)
        redirect_imports(&(struct file){.object = object, .is_initial = true});
}
