/* SPDX-License-Identifier: GPL-2.0-or-later */

/* In place of a trace: finds the call stacks that allocated the memory that misses. The program's
   own allocator is only watched, so everything lies where it does in a trace. */

#ifndef PAGELAB_ALLOCATIONS_H
#define PAGELAB_ALLOCATIONS_H

#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"

/* Follows threads and forks from here on. Given a `gate`, misses count only while that file exists. */
void allocations_start(const HChar *gate);
/* Like `instrument_superblock`. */
IRSB *allocations_instrument(IRSB *in, const VexGuestLayout *layout);
/* A system call has succeeded, and may have mapped something at `result`. */
void allocations_note_call(ThreadId thread, UInt number, const UWord *args, Addr result);

#endif
