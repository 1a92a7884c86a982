/* The loaded files, and their symbols. dlsym is not used, since it would change what dlerror says. */
#include "recorder.h"

struct search {
    uintptr_t address; /* or with 0, the file is found by its number */
    int number;
    struct object *found;
};

static struct object described(const struct dl_phdr_info *info) {
    struct object object = {info->dlpi_addr, UINTPTR_MAX, 0, info->dlpi_name, info->dlpi_phdr, info->dlpi_phnum};
    for (const ElfW(Phdr) *header = object.headers; header < object.headers + object.header_count; header++) {
        uintptr_t start = object.base + header->p_vaddr, end = start + header->p_memsz;
        if (header->p_type == PT_LOAD && start < object.start) object.start = start;
        if (header->p_type == PT_LOAD && end > object.end) object.end = end;
    }
    return object;
}

static int is_wanted(struct dl_phdr_info *info, size_t size, void *data) {
    struct search *search = data;
    if (!search->address && search->number--) return 0;
    *search->found = described(info);
    return !search->address || (search->found->start <= search->address && search->address < search->found->end);
}

bool object_at(uintptr_t address, struct object *found) {
    return address && dl_iterate_phdr && dl_iterate_phdr(is_wanted, &(struct search){address, 0, found});
}

bool object_numbered(int number, struct object *found) {
    return dl_iterate_phdr && dl_iterate_phdr(is_wanted, &(struct search){0, number, found});
}

const ElfW(Phdr) *header_of(const struct object *object, uint32_t type) {
    for (int at = 0; at < object->header_count; at++)
        if (object->headers[at].p_type == type) return &object->headers[at];
    return NULL;
}

uintptr_t dynamic_value(const struct object *object, int64_t tag) {
    const ElfW(Phdr) *header = header_of(object, PT_DYNAMIC);
    const ElfW(Dyn) *entry = header ? (const void *)(object->base + header->p_vaddr) : NULL;
    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* glibc adds the file's base to most of these addresses, and other loaders do not. */
const void *dynamic_table(const struct object *object, int64_t tag) {
    uintptr_t value = dynamic_value(object, tag);
    if (value && value < object->start) value += object->base;
    return object->start <= value && value < object->end ? (const void *)value : NULL;
}

/* Returns the rest of the text, or NULL if it does not begin so. */
const char *after_prefix(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++)
        if (*text != *prefix) return NULL;
    return text;
}

/* Says whether the text is in the name of a symbol that the file imports or exports. */
bool has_name_with(const struct object *object, const char *text) {
    const char *names = dynamic_table(object, DT_STRTAB);
    size_t size = names ? dynamic_value(object, DT_STRSZ) : 0;
    for (size_t at = 0; at < size; at++)
        if (after_prefix(names + at, text)) return true;
    return false;
}

static bool defines(const ElfW(Sym) *symbol, const char *names, const char *name) {
    const char *rest = after_prefix(names + symbol->st_name, name);
    return rest && !*rest && symbol->st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL;
}

static const ElfW(Sym) *exported(const struct object *object, const char *name) {
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *names = dynamic_table(object, DT_STRTAB);
    const uint32_t *gnu = dynamic_table(object, DT_GNU_HASH), *plain = dynamic_table(object, DT_HASH);
    if (!symbols || !names) return NULL;
    if (!gnu || !gnu[0]) {
        for (uint32_t at = 0; plain && at < plain[1]; at++)
            if (defines(&symbols[at], names, name)) return &symbols[at];
        return NULL;
    }
    uint32_t hash = 5381, bucket_count = gnu[0], first = gnu[1];
    for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    const uint32_t *buckets = gnu + 4 + 2 * gnu[2], *chains = buckets + bucket_count;
    for (uint32_t at = buckets[hash % bucket_count]; at && at >= first; at++) {
        if (defines(&symbols[at], names, name)) return &symbols[at];
        if (chains[at - first] & 1) break;
    }
    return NULL;
}

struct lookup {
    const char *name;
    bool first_wins;
    int definitions;
    void *address;
};

static int look_in(struct dl_phdr_info *info, size_t size, void *data) {
    struct lookup *lookup = data;
    struct object object = described(info);
    const ElfW(Sym) *symbol = exported(&object, lookup->name);
    if (!symbol) return 0;
    bool is_plain = !lookup->definitions++ && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
    lookup->address = is_plain ? (void *)(object.base + symbol->st_value) : NULL;
    return lookup->first_wins;
}

/* Returns the function to which the dynamic linker would bind a name, or NULL if that is not sure.
 * Among the files that a program starts with, the first definition wins. A file that is opened
 * later may search in another order. */
void *definition_of(const char *name, bool first_wins) {
    struct lookup lookup = {name, first_wins, 0, NULL};
    dl_iterate_phdr(look_in, &lookup);
    return lookup.address;
}
