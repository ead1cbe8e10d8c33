/* SPDX-License-Identifier: GPL-2.0-or-later */

/* The stream that the tool sends to its recorder; docs/formats.md specifies it. */

#ifndef PAGELAB_STREAM_H
#define PAGELAB_STREAM_H

#include "pub_tool_basics.h"

enum { PAGE_BITS = 12, LINE_BITS = 6, SLOT_BITS = 12, SLOTS = 1 << SLOT_BITS };

typedef enum { KIND_LOAD, KIND_STORE, KIND_FETCH, KIND_PROBE } Kind;
enum { KIND_BITS = 2 };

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
    NOTICE_FORK,
    NOTICE_THREAD_END,
    NOTICE_OBJECT,
} Notice;

/* A block is sent once it has this much; its arrays have room for the drain that got it there. */
enum { BLOCK_CODES = 1 << 18, BLOCK_NOTICES = 1 << 12, BLOCK_SLACK = 1 << 18 };

typedef struct {
    ULong notice_count, fresh_count, code_count;
    struct {
        ULong position, tag, arguments[4];
    } notices[2 * BLOCK_NOTICES];
    ULong fresh[BLOCK_CODES + BLOCK_SLACK];
    UShort codes[BLOCK_CODES + BLOCK_SLACK];
} Block;

/* The one being filled, of two in memory that the recorder shares. */
extern Block *block;

/* Starts this process's stream, in place of any that it inherited. */
void stream_open(const HChar *socket_path);
/* Hands the block over, and turns to an empty one. */
void stream_send_block(void);
/* Waits until the recorder has taken every block. */
void stream_await_receipts(void);

#endif
