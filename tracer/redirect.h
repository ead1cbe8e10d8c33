/* SPDX-License-Identifier: GPL-2.0-or-later */

#ifndef PAGELAB_REDIRECT_H
#define PAGELAB_REDIRECT_H

#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"

/* If the program's environment names pagelab's image, loads it and has `thread` start there. */
void redirect_start(ThreadId thread);

/* Leads a superblock that ends in a system call to the image. */
void redirect_system_call(IRSB *block, const VexGuestLayout *layout);
/* Whether the address is in the image. */
Bool redirect_holds(Addr address);

#endif
