/* SPDX-License-Identifier: GPL-2.0-or-later */

/* The raw words that instrumented code writes, and their way into the stream. */

#ifndef PAGELAB_FILTER_H
#define PAGELAB_FILTER_H

#include "stream.h"

/* A raw word is address << 16 | extent << 2 | kind. The extent is the size less one, plus
   RAW_GUARDED for an access that has a condition. If that fails, the word is RAW_NOTHING. */
enum { RAW_ADDRESS_SHIFT = 16, RAW_GUARDED = 1 << 13, RAW_NOTHING = RAW_GUARDED << KIND_BITS | KIND_PROBE };

/* Few enough to stay in the L1 cache. A superblock may overshoot the limit by the slack. */
enum { RAW_LIMIT = 2048, RAW_SLACK = 4096 };
extern ULong raw_words[RAW_LIMIT + RAW_SLACK];

/* The cursor holds the byte offset of the next raw word and, above it, three counts. One addition
   then keeps all four. Accesses with a condition are counted in the drain. */
extern ULong raw_cursor;
enum { CURSOR_LOADS_SHIFT = 16, CURSOR_STORES_SHIFT = 29, CURSOR_INSTRUCTIONS_SHIFT = 42 };
enum { CURSOR_OFFSET_MASK = 0xffff, CURSOR_COUNT_MASK = 0x1fff };
/* Any of these bits calls for a drain: the words are at their limit, or 2^20 instructions ran. */
#define CURSOR_FULL_MASK ((CURSOR_OFFSET_MASK & -(8 * RAW_LIMIT)) | 3ULL << 62)

extern ULong last_fetch_page;
/* Accesses are reported by page or by cache line. */
extern UInt granule_bits;

ULong raw_fetch_word(ULong page);
/* Moves the raw words into the block. */
void filter_drain(void);
void filter_notice(Notice notice, ULong a, ULong b, ULong c, ULong d);
/* Sends the block, however little it holds. */
void filter_flush(void);

#endif
