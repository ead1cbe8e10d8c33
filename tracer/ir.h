/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Helpers for writing Valgrind's intermediate code. */

#ifndef PAGELAB_IR_H
#define PAGELAB_IR_H

#include "libvex_guest_amd64.h"
#include "pub_tool_basics.h"
#include "pub_tool_tooliface.h"

/* The offset of a register in the guest's state. */
#define GUEST(name) ((Int)offsetof(VexGuestAMD64State, guest_##name))

static inline IRExpr *constant(ULong value)
{
    return IRExpr_Const(IRConst_U64(value));
}

/* The output must be flat: operands are temporaries or constants. */
static inline IRExpr *bind(IRSB *out, IRType type, IRExpr *value)
{
    IRTemp temporary = newIRTemp(out->tyenv, type);
    addStmtToIRSB(out, IRStmt_WrTmp(temporary, value));
    return IRExpr_RdTmp(temporary);
}

#endif
