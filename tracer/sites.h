/* SPDX-License-Identifier: GPL-2.0-or-later */

/* The places that memory comes from: call stacks, and static variables. */

#ifndef PAGELAB_SITES_H
#define PAGELAB_SITES_H

#include "pub_tool_basics.h"

typedef UInt SiteId;
enum { NO_SITE };

typedef enum { SITE_BLOCK, SITE_MAPPING, SITE_ALLOCATOR, SITE_STATIC, SITE_UNKNOWN } SiteKind;

void sites_start(void);
/* The thread's call stack, whose registers must be up to date. */
SiteId site_of_call(ThreadId thread, SiteKind kind);
/* Stands for what the allocator of this block maps and has not handed out. */
SiteId site_of_allocator(SiteId block);
/* The static variable at an address that nothing has allocated. */
SiteId site_of_variable(Addr address);
/* Prints a site's lines, unless it has done so in this `edition` of the record. */
void site_describe(SiteId id, UInt edition, void (*print)(SiteId id, const HChar *format, ...));

#endif
