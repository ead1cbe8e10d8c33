/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Turns raw words into codes, and drops the repeats, which cannot change a TLB. */

#include "encode.h"

#include "filter.h"
#include "lanes.h"
#include "pub_tool_libcbase.h"

enum { LINES_IN_PAGE = 1 << (PAGE_BITS - LINE_BITS), NO_CODE = 0xffff };
/* A slot is a hash of the granule's upper bits, with these low ones mixed in. */
enum { PLAIN_BITS = 4 };
#define GOLDEN 0x9e3779b1U

UInt granule_bits = PAGE_BITS;

/* Each slot's granule without its low bits, which the slot implies; all ones if empty. A page's
   tag fits in the low half. */
static struct {
    UInt low[SLOTS], high[SLOTS];
} tags;
static UInt last_code = NO_CODE, last_probe = NO_CODE;
static ULong words_of_kind[1 << KIND_BITS];

static UInt lanes;

void encode_start(UInt lane_limit)
{
    lanes = most_lanes() < lane_limit ? most_lanes() : lane_limit;
    prepare_lanes();
    encode_forget_slots();
}

void encode_forget_last(void)
{
    last_code = NO_CODE;
}

void encode_forget_slots(void)
{
    VG_(memset)(&tags, 0xff, sizeof tags);
}

INLINE UInt slot_of(ULong granule)
{
    return (UInt)(granule >> PLAIN_BITS) * GOLDEN >> (32 - SLOT_BITS) ^ granule % (1 << PLAIN_BITS);
}

/* Handles any word, and returns where the next code goes. */
INLINE UShort *append(UShort *out, ULong word, UInt bits)
{
    ULong address = word >> RAW_ADDRESS_SHIFT, extent = (UShort)word >> KIND_BITS, kind = word & 3;
    if (UNLIKELY(word == RAW_NOTHING))
        return out;
    words_of_kind[kind]++;
    for (ULong last_byte = address + extent; address <= last_byte; address = ((address >> bits) + 1) << bits) {
        ULong granule = address >> bits, tag = granule >> PLAIN_BITS;
        UInt slot = slot_of(granule), code = slot << KIND_BITS | kind;
        if (tags.low[slot] != (UInt)tag || (bits != PAGE_BITS && tags.high[slot] != tag >> 32)) {
            tags.low[slot] = tag;
            if (bits != PAGE_BITS)
                tags.high[slot] = tag >> 32;
            last_probe = last_probe == slot ? NO_CODE : last_probe;
            block->fresh[block->fresh_count++] = granule;
            *out++ = SLOTS << KIND_BITS | kind;
        } else {
            *out = code;
            out += code != last_code;
        }
        last_code = code;
        /* One line in each page, chosen by the hash, stands for all 64 in the cache model. */
        if (bits == PAGE_BITS && (address >> LINE_BITS) % LINES_IN_PAGE == slot % LINES_IN_PAGE &&
            kind != KIND_FETCH) {
            *out = slot << KIND_BITS | KIND_PROBE;
            out += slot != last_probe;
            last_probe = slot;
        }
    }
    return out;
}

#define WIDE(name) name##8
#define TARGET AVX2
#include "groups.h"

#define WIDE(name) name##16
#define TARGET AVX512
#include "groups.h"

void encode(const ULong *raw, const ULong *end, AccessCounts *counts)
{
    UShort *out = block->codes + block->code_count;
    words_of_kind[KIND_LOAD] = words_of_kind[KIND_STORE] = 0;
    if (granule_bits == PAGE_BITS && lanes >= 8)
        out = (lanes >= 16 ? append_in_groups16 : append_in_groups8)(out, &raw, end);
    for (; raw < end; raw++)
        out = granule_bits == PAGE_BITS ? append(out, *raw, PAGE_BITS) : append(out, *raw, LINE_BITS);
    block->code_count = out - block->codes;
    counts->loads += words_of_kind[KIND_LOAD];
    counts->stores += words_of_kind[KIND_STORE];
}
