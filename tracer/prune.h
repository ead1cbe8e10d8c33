/* SPDX-License-Identifier: GPL-2.0-or-later */

#ifndef PAGELAB_PRUNE_H
#define PAGELAB_PRUNE_H

#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vki.h"

void prune_register_writes(IRSB *block, const VexGuestLayout *layout);
/* Call this after each successful `rt_sigaction`. */
void prune_note_signal_action(UWord signal, const vki_sigaction_toK_t *action, const void *old_action);

#endif
