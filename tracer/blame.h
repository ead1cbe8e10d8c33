/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Counts TLB misses by 2 MiB region and by the site that owns the missed address. */

#ifndef PAGELAB_BLAME_H
#define PAGELAB_BLAME_H

#include "pub_tool_basics.h"

extern Bool blame_is_counting;

/* Starts from zero, as a forked child must too. */
void blame_reset(void);
/* New code has been mapped, perhaps where other code was. */
void blame_forget_code(void);
/* Takes the raw words. Call it before any address changes its owner. */
void blame_drain(void);
/* Appends the counts to the record that docs/formats.md specifies, and resets them. */
void blame_write(const HChar *path);

#endif
