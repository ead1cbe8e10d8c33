/* SPDX-License-Identifier: GPL-2.0-or-later */

/* The TLB here is a typical L2 TLB. It only divides a region's misses among its owners; how many
   the region has on a given CPU is the simulator's to say. */

#include "blame.h"

#include "fates.h"
#include "filter.h"
#include "owners.h"
#include "pub_tool_hashtable.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_vki.h"

enum { SETS = 512, WAYS = 4, REGION_BITS = 21, SITE_BITS = 32, TARGETS = 32749, LINE_BYTES = 2 * VKI_PATH_MAX };

typedef struct Count {
    struct Count *next;
    /* region << SITE_BITS | site */
    UWord key;
    ULong misses;
} Count;

typedef struct {
    Addr address;
    SiteId site;
} Target;

Bool blame_is_counting;
static Target targets[TARGETS];
static UWord tlb[SETS][WAYS];
static VgHashTable *counts;
static Int record;

void blame_reset(void)
{
    if (counts)
        VG_(HT_destruct)(counts, VG_(free));
    counts = VG_(HT_construct)("counts");
}

static Bool misses(UWord page)
{
    UWord *set = tlb[page % SETS], carried = page;
    for (Int way = 0; way < WAYS; way++) {
        const UWord held = set[way];
        set[way] = carried;
        if (held == page)
            return False;
        carried = held;
    }
    return True;
}

static SiteId owner_of_code(Addr address)
{
    /* Searching the symbols is slow, and jumps have few targets. */
    Target *target = &targets[address % TARGETS];
    if (target->address != address)
        *target = (Target){address, site_of_code(address)};
    return target->site;
}

void blame_forget_code(void)
{
    VG_(memset)(targets, 0, sizeof targets);
}

static SiteId owner_of_data(Addr address)
{
    SiteId owner = owners_get(address);
    if (owner == NO_SITE) {
        /* Searching the symbols is slow, and a variable that matters fills whole pages. */
        owner = site_of_variable(address);
        owners_set(VG_PGROUNDDN(address), VKI_PAGE_SIZE, owner);
    }
    return owner;
}

static void count_miss(Addr address, SiteId owner)
{
    const UWord key = address >> REGION_BITS << SITE_BITS | owner;
    Count *count = VG_(HT_lookup)(counts, key);
    if (!count) {
        count = VG_(calloc)("count", 1, sizeof *count);
        count->key = key;
        VG_(HT_add_node)(counts, count);
    }
    count->misses++;
}

void blame_drain(void)
{
    for (const ULong *word = raw_words, *end = filter_take_raw_words(); word < end; word++) {
        const Addr address = *word >> RAW_ADDRESS_SHIFT;
        const Kind kind = *word % (1 << KIND_BITS);
        /* The kind that RAW_NOTHING has is above these. */
        if (kind <= KIND_FETCH && misses(address >> PAGE_BITS) && blame_is_counting)
            count_miss(address, kind == KIND_FETCH ? owner_of_code(address) : owner_of_data(address));
    }
}

/* One write a line, since other processes append to the same file. */
static void print(SiteId site, const HChar *format, ...)
{
    static HChar line[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    Int length = VG_(sprintf)(line, "%d:%u ", VG_(getpid)(), site);
    VG_(vsnprintf)(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    length = VG_(strlen)(line);
    line[length++] = '\n';
    if (VG_(write)(record, line, length) != length)
        fates_give_up("cannot write the record of allocations");
}

void blame_write(const HChar *path)
{
    static UInt edition;
    edition++;
    record = VG_(fd_open)(path, VKI_O_WRONLY | VKI_O_APPEND, 0);
    VG_(HT_ResetIter)(counts);
    for (const Count *count; (count = VG_(HT_Next)(counts));) {
        site_describe((SiteId)count->key, edition, print);
        print((SiteId)count->key, "misses %lu %llu", count->key >> SITE_BITS << REGION_BITS, count->misses);
    }
    VG_(close)(record);
    blame_reset();
}
