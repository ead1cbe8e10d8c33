/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Turns raw words into codes, and drops the repeats, which cannot change a TLB. */

#include "filter.h"

#include "pub_tool_libcbase.h"

#define NOTHING (~0ULL)
#define GOLDEN 0x9e3779b97f4a7c15ULL
enum { LINES_IN_PAGE = 1 << (PAGE_BITS - LINE_BITS) };

ULong raw_words[RAW_LIMIT + RAW_SLACK];
ULong raw_cursor;
ULong last_fetch_page = NOTHING;
UInt granule_bits = PAGE_BITS;

/* For each slot, the complement of the line that stands for its granule; 0 is an empty slot. */
static ULong slot_lines[SLOTS];
static ULong last_code = NOTHING, last_probe = NOTHING;

static inline ULong slot_of(ULong granule)
{
    return granule * GOLDEN >> (64 - SLOT_BITS);
}

/* One line in each page, chosen by a hash, stands for all 64 in the cache model. */
static inline ULong probe_line(ULong page)
{
    return page * LINES_IN_PAGE + (page * GOLDEN >> 58);
}

ULong raw_fetch_word(ULong page)
{
    /* Any line but the probe's keeps to the fast path. */
    ULong line = granule_bits == PAGE_BITS ? probe_line(page) ^ 1 : page * LINES_IN_PAGE;
    return line << LINE_BITS << RAW_ADDRESS_SHIFT | KIND_FETCH;
}

/* Handles any word, and returns where the next code goes. */
static inline __attribute__((always_inline)) UShort *append(UShort *out, ULong *previous, ULong word, UInt bits)
{
    ULong address = word >> RAW_ADDRESS_SHIFT, extent = (UShort)word >> KIND_BITS, kind = word & 3;
    if (UNLIKELY(extent >= RAW_GUARDED)) {
        if (word == RAW_NOTHING)
            return out;
        raw_cursor += 1ULL << (kind == KIND_LOAD ? CURSOR_LOADS_SHIFT : CURSOR_STORES_SHIFT);
        extent -= RAW_GUARDED;
    }
    for (ULong last_byte = address + extent; address <= last_byte; address = ((address >> bits) + 1) << bits) {
        ULong granule = address >> bits, slot = slot_of(granule), code = slot << KIND_BITS | kind;
        ULong line = bits == PAGE_BITS ? probe_line(granule) : granule;
        if (slot_lines[slot] != ~line) {
            slot_lines[slot] = ~line;
            block.fresh[block.fresh_count++] = granule;
            *out++ = SLOTS << KIND_BITS | kind;
        } else {
            *out = code;
            out += code != *previous;
        }
        *previous = code;
        if (bits == PAGE_BITS && address >> LINE_BITS == line) {
            *out = slot << KIND_BITS | KIND_PROBE;
            out += granule != last_probe;
            last_probe = granule;
        }
    }
    return out;
}

/* One test finds every word that needs care. The slot is that of the last byte, so an access
   that straddles granules or has a condition fails it as one to a new granule does. */
static inline __attribute__((always_inline)) void encode(UInt bits)
{
    UShort *out = block.codes + block.code_count;
    ULong previous = last_code;
    const ULong *end = raw_words + (raw_cursor & CURSOR_OFFSET_MASK) / 8;
    for (const ULong *raw = raw_words; raw < end; raw++) {
        ULong word = *raw, address = word >> RAW_ADDRESS_SHIFT;
        ULong slot = slot_of((address + ((UShort)word >> KIND_BITS)) >> bits);
        /* The probe's line gives -1, and the rest of its page -64 to -2. */
        ULong match = (address >> LINE_BITS) ^ slot_lines[slot];
        if (LIKELY(bits == PAGE_BITS ? match + LINES_IN_PAGE < LINES_IN_PAGE - 1 : match == NOTHING)) {
            /* Without a branch: whether the next access stays on the same page is a coin toss. */
            ULong code = (slot << KIND_BITS) + (word & 3);
            *out = code;
            out += code != previous;
            previous = code;
        } else {
            out = append(out, &previous, word, bits);
        }
    }
    last_code = previous;
    block.code_count = out - block.codes;
}

static void append_notice(Notice notice, ULong a, ULong b, ULong c, ULong d)
{
    block.notices[block.notice_count++] = (typeof(*block.notices)){block.code_count, notice, {a, b, c, d}};
}

void filter_drain(void)
{
    if (granule_bits == PAGE_BITS)
        encode(PAGE_BITS);
    else
        encode(LINE_BITS);
    if (raw_cursor)
        append_notice(NOTICE_PROGRESS, raw_cursor >> CURSOR_INSTRUCTIONS_SHIFT,
                      raw_cursor >> CURSOR_LOADS_SHIFT & CURSOR_COUNT_MASK,
                      raw_cursor >> CURSOR_STORES_SHIFT & CURSOR_COUNT_MASK, 0);
    raw_cursor = 0;
    if (block.code_count >= BLOCK_CODES || block.notice_count >= BLOCK_NOTICES)
        filter_flush();
}

void filter_notice(Notice notice, ULong a, ULong b, ULong c, ULong d)
{
    filter_drain();
    append_notice(notice, a, b, c, d);
    /* After a mapping call or on another thread, a repeated page may well miss. */
    last_code = last_fetch_page = NOTHING;
}

void filter_flush(void)
{
    stream_send_block();
    VG_(memset)(slot_lines, 0, sizeof slot_lines);
}
