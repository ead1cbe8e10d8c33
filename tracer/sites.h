/* SPDX-License-Identifier: GPL-2.0-or-later */

/* The places that memory comes from: call stacks, static variables and functions. */

#ifndef PAGELAB_SITES_H
#define PAGELAB_SITES_H

#include "pub_tool_basics.h"

typedef UInt SiteId;
enum { NO_SITE };

typedef enum {
    SITE_BLOCK,
    SITE_MAPPING,
    SITE_ALLOCATOR,
    SITE_STATIC,
    SITE_UNKNOWN,
    SITE_SHARED,
    SITE_FILE,
    SITE_CODE,
} SiteKind;

void sites_start(void);
/* The thread's call stack, whose registers must be up to date. */
SiteId site_of_call(ThreadId thread, SiteKind kind);
/* Stands for what the allocator of this block maps and has not handed out. */
SiteId site_of_allocator(SiteId block);
/* The same call, as one that has mapped `size` bytes of the shared memory or the file `name`. */
SiteId site_of_object(SiteId call, SiteKind kind, const HChar *name, SizeT size);
/* That of a mapping which was `old`'s and has been moved or resized by `call`. */
SiteId site_of_remapped(SiteId old, SiteId call, SizeT size);
/* The function at an address, or its module if it has no symbol. */
SiteId site_of_code(Addr address);
/* The static variable at an address that nothing has allocated. */
SiteId site_of_variable(Addr address);
/* Prints a site's lines, unless it has done so in this `edition` of the record. */
void site_describe(SiteId id, UInt edition, void (*print)(SiteId id, const HChar *format, ...));

#endif
