/* The callers of a collective, so that the uses of one helper function can be told apart.
 *
 * The rules come from the files' unwind tables, and are kept for each return address. The system's
 * unwinder would take a microsecond, and would have to be loaded into the program. The walk ends
 * at any frame whose rule is not of the plainest kind.
 */
#include "recorder.h"

#if defined(__x86_64__)
enum { FRAME_POINTER = 6, STACK_POINTER = 7, RETURN_ADDRESS = 16 };
#else
enum { FRAME_POINTER = 29, STACK_POINTER = 31, RETURN_ADDRESS = 30 };
#endif
enum { RULES = 1024, MAX_REMEMBERED = 4, UNKNOWN = 1, MAX_FRAME_BYTES = 1 << 28 };
#define ADDRESS_MASK ((1ull << 48) - 1) /* above it lies the signature of an aarch64 address */

/* The frame ends `size` bytes above the register `base`. The other two are offsets from its end,
 * or 0 for a register that is unchanged. */
struct rule {
    int32_t base, size, return_address, frame_pointer;
};

struct cached_rule {
    uint64_t key, is_ready, address;
    struct rule rule;
};

struct table {
    const uint8_t *at, *end;
    uint64_t code_factor, location;
    int64_t data_factor;
};

static struct cached_rule rules[RULES];
static bool has_rules;

static uint64_t fixed(struct table *table, int bytes) {
    uint64_t value = 0;
    for (int at = 0; at < bytes; at++) value |= (uint64_t)*table->at++ << 8 * at;
    return value;
}

static int64_t leb128(struct table *table, bool is_signed) {
    uint64_t value = 0, shift = 0, byte;
    do {
        byte = *table->at++;
        value |= (byte & 0x7F) << shift % 64;
        shift += 7;
    } while (byte & 0x80);
    return is_signed && byte & 0x40 && shift < 64 ? value | ~0ull << shift : value;
}

static void skip_block(struct table *table) {
    int64_t size = leb128(table, false);
    table->at += size;
}

static void set_place(struct rule *rule, uint64_t number, int64_t offset) {
    if (number == RETURN_ADDRESS) rule->return_address = offset;
    if (number == FRAME_POINTER) rule->frame_pointer = offset;
}

static void restore(struct rule *rule, const struct rule *initial, uint64_t number) {
    set_place(rule, number, number == RETURN_ADDRESS ? initial->return_address : initial->frame_pointer);
}

/* Runs DWARF's call frame instructions up to an address. Returns false at one that it lacks. */
static bool run(struct table *table, uint64_t address, struct rule *rule) {
    struct rule initial = *rule, remembered[MAX_REMEMBERED];
    int depth = 0;
    while (table->at < table->end && table->location <= address) {
        uint64_t code = *table->at++, number = code & 0x3F;
        switch (code & 0xC0 ? code & 0xC0 : code) {
        case 0x40: table->location += number * table->code_factor; break;
        case 0x80: set_place(rule, number, leb128(table, false) * table->data_factor); break;
        case 0xC0: restore(rule, &initial, number); break;
        case 0x00: /* nop */
        case 0x2D: break; /* the return address is signed from here on */
        case 0x02: /* advance_loc1, 2 and 4 */
        case 0x03:
        case 0x04: table->location += fixed(table, 1 << (code - 2)) * table->code_factor; break;
        case 0x05: /* offset_extended, and its signed form */
        case 0x11:
            number = leb128(table, false);
            set_place(rule, number, leb128(table, code == 0x11) * table->data_factor);
            break;
        case 0x06: restore(rule, &initial, leb128(table, false)); break;
        case 0x07: set_place(rule, leb128(table, false), UNKNOWN); break;
        case 0x08: set_place(rule, leb128(table, false), 0); break;
        case 0x0A:
            if (depth == MAX_REMEMBERED) return false;
            remembered[depth++] = *rule;
            break;
        case 0x0B:
            if (!depth) return false;
            *rule = remembered[--depth];
            break;
        case 0x0C: /* def_cfa */
            rule->base = leb128(table, false);
            rule->size = leb128(table, false);
            break;
        case 0x0D: rule->base = leb128(table, false); break;
        case 0x0E: rule->size = leb128(table, false); break;
        case 0x10: /* expression */
            set_place(rule, leb128(table, false), UNKNOWN);
            skip_block(table);
            break;
        case 0x2E: leb128(table, false); break; /* GNU_args_size */
        default: return false;
        }
    }
    return true;
}

/* Returns the description of the function that may hold an address, from the sorted index. */
static const uint8_t *description_of(uintptr_t address, uint64_t *start) {
    struct object object;
    const ElfW(Phdr) *header = object_at(address, &object) ? header_of(&object, PT_GNU_EH_FRAME) : NULL;
    const int32_t *index = header ? (const void *)(object.base + header->p_vaddr) : NULL;
    if (!index || index[0] != 0x3B031B01) return NULL; /* version 1, with the usual encodings */
    const int32_t *pairs = index + 3;
    int32_t low = 0, high = index[2];
    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        if ((uintptr_t)index + pairs[2 * middle] <= address) low = middle + 1;
        else high = middle;
    }
    if (!low) return NULL;
    *start = (uintptr_t)index + pairs[2 * low - 2];
    return (const uint8_t *)index + pairs[2 * low - 1];
}

static bool read_rule(uintptr_t address, struct rule *rule) {
    uint64_t start;
    struct table own = {description_of(address, &start)}, common = {0};
    if (!own.at) return false;
    uint64_t length = fixed(&own, 4);
    if (length == UINT32_MAX) return false;
    own.end = own.at + length;
    common.at = own.at;
    common.at -= fixed(&own, 4);
    /* The start must be 4 bytes and relative, as the index shows, for the size to follow it. */
    uintptr_t field = (uintptr_t)own.at;
    if (field + (int32_t)fixed(&own, 4) != start || address - start >= fixed(&own, 4)) return false;
    skip_block(&own);

    length = fixed(&common, 4);
    common.end = common.at + length;
    common.at += 5; /* its id and version */
    if (*common.at != 'z') return false;
    while (*common.at++)
        if (*common.at == 'S') return false; /* a signal's frame */
    own.code_factor = common.code_factor = leb128(&common, false);
    own.data_factor = common.data_factor = leb128(&common, true);
    if (*common.at++ != RETURN_ADDRESS) return false;
    skip_block(&common);
    own.location = start;
    return run(&common, 0, rule) && run(&own, address, rule);
}

static struct rule rule_at(uintptr_t address) {
    bool is_new;
    struct cached_rule *cached = ENTRY_FOR(rules, mixed(0, address), &is_new);
    if (cached && __atomic_load_n(&cached->is_ready, __ATOMIC_ACQUIRE)) return cached->rule;
    struct rule rule = {0};
    if (!read_rule(address, &rule)) rule.return_address = UNKNOWN;
    if (is_new) {
        cached->rule = rule, cached->address = address;
        has_rules = true;
        __atomic_store_n(&cached->is_ready, 1, __ATOMIC_RELEASE);
    }
    return rule;
}

/* A new file may lie where one was closed. Only its own addresses can be out of date. */
void forget_unwind_rules(const struct object *object) {
    for (struct cached_rule *cached = rules; has_rules && cached < rules + RULES; cached++) {
        if (!cached->is_ready || cached->address < object->start || cached->address >= object->end) continue;
        cached->is_ready = 0;
        __atomic_store_n(&cached->key, 0, __ATOMIC_RELEASE);
    }
}

void find_callers(const struct saved *saved, uint64_t frames[DEPTH]) {
    uint64_t stack = (uintptr_t)saved->stack, frame_pointer = saved->frame_pointer;
    frames[0] = saved->return_address;
    for (int depth = 1; depth < DEPTH && frames[depth - 1]; depth++) {
        struct rule rule = rule_at(frames[depth - 1] - 1);
        if (rule.base != STACK_POINTER && rule.base != FRAME_POINTER) return;
        uint64_t end = (rule.base == STACK_POINTER ? stack : frame_pointer) + rule.size;
        bool is_sane = end > stack && end - stack < MAX_FRAME_BYTES && end % 8 == 0;
        if (!is_sane || rule.return_address >= 0 || end + rule.return_address < stack) return;
        frames[depth] = *(const uint64_t *)(end + rule.return_address) & ADDRESS_MASK;
        if (rule.frame_pointer) {
            bool is_saved = rule.frame_pointer < 0 && end + rule.frame_pointer >= stack;
            frame_pointer = is_saved ? *(const uint64_t *)(end + rule.frame_pointer) : 0;
        }
        stack = end;
    }
}
