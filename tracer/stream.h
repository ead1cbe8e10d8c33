/* SPDX-License-Identifier: GPL-2.0-or-later */

/* The stream that the tool sends to its recorder; docs/formats.md specifies it. */

#ifndef PAGELAB_STREAM_H
#define PAGELAB_STREAM_H

#include "pub_tool_basics.h"

enum { PAGE_BITS = 12, LINE_BITS = 6 };

typedef enum {
    NOTICE_START,
    NOTICE_END,
    NOTICE_PROGRESS,
    NOTICE_THREAD,
    NOTICE_MAP,
    NOTICE_UNMAP,
    NOTICE_REMAP,
    NOTICE_PROTECT,
    NOTICE_ADVISE,
    NOTICE_BREAK,
} Notice;

/* Instrumented code appends one raw word an access: address << 16 | amount << 2 | kind.
   The amount is a size in bytes or, for a fetch, a number of instructions. */
typedef enum { RAW_LOAD, RAW_STORE, RAW_FETCH, RAW_NOTHING } RawKind;
enum { RAW_ADDRESS_SHIFT = 16, RAW_AMOUNT_SHIFT = 2, RAW_AMOUNT_MAX = (1 << 14) - 1 };

/* Small enough to stay in the L1 cache. A superblock may overshoot the limit by the slack. */
enum { RAW_LIMIT = 2048, RAW_SLACK = 4096 };
extern ULong raw_words[RAW_LIMIT + RAW_SLACK];
extern ULong *raw_cursor;

/* Accesses are reported by page or by cache line. */
extern UInt granule_bits;

/* Starts this process's stream, in place of any that it inherited. */
void stream_open(const HChar *socket_path);
/* Filters the raw words into the stream. */
void stream_drain(void);
void stream_notice(Notice notice, ULong a, ULong b, ULong c, ULong d);
/* Sends everything and marks the stream as complete so far. */
void stream_end(void);

#endif
