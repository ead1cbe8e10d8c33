/* SPDX-License-Identifier: GPL-2.0-or-later */

#ifndef PAGELAB_PRUNE_H
#define PAGELAB_PRUNE_H

#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"

void prune_register_writes(IRSB *block, const VexGuestLayout *layout);

#endif
