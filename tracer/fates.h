/* SPDX-License-Identifier: GPL-2.0-or-later */

/* What becomes of each process, written to Valgrind's log; docs/formats.md specifies the lines. */

#ifndef PAGELAB_FATES_H
#define PAGELAB_FATES_H

#include "pub_tool_basics.h"

/* Call this first, so that it also comes first in a forked child. */
void fates_start(void);
void fates_before_call(UInt number, const UWord *args);
void fates_after_call(UInt number, const UWord *args, SysRes result);
/* Ends the process, because the tool cannot go on. */
__attribute__((noreturn)) void fates_give_up(const HChar *cause);
/* Likewise, because the recorder wants no more. */
__attribute__((noreturn)) void fates_stop(void);

#endif
