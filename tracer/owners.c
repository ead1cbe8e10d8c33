/* SPDX-License-Identifier: GPL-2.0-or-later */

/* A tree like a page table, down to 16 bytes. A range with one owner is one entry at any level, so
   a terabyte's reservation costs as little as a small block. */

#include "owners.h"

#include "pub_tool_mallocfree.h"
#include "stream.h"

enum { GRAIN_BITS = 4, GRAINS = 1 << (PAGE_BITS - GRAIN_BITS), LEVEL_BITS = 9, FANOUT = 1 << LEVEL_BITS };
enum { ADDRESS_BITS = 48 };

/* `owner << 1 | 1`, or the address of the next level: entries, or below a page, its grains' owners. */
typedef UWord Entry;

#define WHOLE(owner) ((Entry)(owner) << 1 | 1)
#define IS_WHOLE(entry) ((entry) & 1)

static Entry root = WHOLE(NO_SITE);

static Entry divided(Entry whole, UInt bits)
{
    if (bits == PAGE_BITS) {
        SiteId *grains = VG_(malloc)("grains", GRAINS * sizeof *grains);
        for (Int index = 0; index < GRAINS; index++)
            grains[index] = whole >> 1;
        return (Entry)grains;
    }
    Entry *entries = VG_(malloc)("entries", FANOUT * sizeof *entries);
    for (Int index = 0; index < FANOUT; index++)
        entries[index] = whole;
    return (Entry)entries;
}

static void release(Entry entry, UInt bits)
{
    if (IS_WHOLE(entry))
        return;
    for (Int index = 0; bits > PAGE_BITS && index < FANOUT; index++)
        release(((Entry *)entry)[index], bits - LEVEL_BITS);
    VG_(free)((void *)entry);
}

/* `first` and `last` are offsets in the 2^`bits` bytes that the entry covers. */
static void set(Entry *entry, UInt bits, UWord first, UWord last, SiteId owner)
{
    if (first == 0 && last == (1UL << bits) - 1) {
        release(*entry, bits);
        *entry = WHOLE(owner);
    }
    if (*entry == WHOLE(owner))
        return;
    if (IS_WHOLE(*entry))
        *entry = divided(*entry, bits);
    if (bits == PAGE_BITS) {
        for (UWord grain = first >> GRAIN_BITS; grain <= last >> GRAIN_BITS; grain++)
            ((SiteId *)*entry)[grain] = owner;
        return;
    }
    bits -= LEVEL_BITS;
    const UWord mask = (1UL << bits) - 1;
    for (UWord index = first >> bits; index <= last >> bits; index++)
        set((Entry *)*entry + index, bits, index == first >> bits ? first & mask : 0,
            index == last >> bits ? last & mask : mask, owner);
}

void owners_set(Addr start, SizeT length, SiteId owner)
{
    if (length && !((start | length | (start + length)) >> ADDRESS_BITS))
        set(&root, ADDRESS_BITS, start, start + length - 1, owner);
}

SiteId owners_get(Addr address)
{
    Entry entry = root;
    for (UInt bits = ADDRESS_BITS; !IS_WHOLE(entry); bits -= LEVEL_BITS) {
        if (bits == PAGE_BITS)
            return ((SiteId *)entry)[(address >> GRAIN_BITS) % GRAINS];
        entry = ((Entry *)entry)[(address >> (bits - LEVEL_BITS)) % FANOUT];
    }
    return entry >> 1;
}
