/* SPDX-License-Identifier: GPL-2.0-or-later */

#ifndef PAGELAB_ENCODE_H
#define PAGELAB_ENCODE_H

#include "pub_tool_basics.h"

/* Accesses are reported by page or by cache line. */
extern UInt granule_bits;

typedef struct {
    ULong loads, stores;
} AccessCounts;

void encode_start(UInt lane_limit);
/* Appends raw words to the block, and adds to the counts. */
void encode(const ULong *raw, const ULong *end, AccessCounts *counts);
/* The next access is no repeat. */
void encode_forget_last(void);
void encode_forget_slots(void);

#endif
