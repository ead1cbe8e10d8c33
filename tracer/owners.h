/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Which site last allocated each address. A program touches only live memory, so nothing needs to
   be known of frees. */

#ifndef PAGELAB_OWNERS_H
#define PAGELAB_OWNERS_H

#include "sites.h"

void owners_set(Addr start, SizeT length, SiteId owner);
/* NO_SITE if nothing has allocated it. */
SiteId owners_get(Addr address);

#endif
