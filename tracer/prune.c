/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Valgrind keeps a load whose value is unused only if it is told to update every register at every
   instruction. Once the loads are known, most of those writes can go: the registers need only be
   right wherever the superblock can be left. A fault also needs the stack pointer, by which Valgrind
   grows the stack, and all the rest if the program has a handler that could resume from it. */

#include "prune.h"

/* Part of Valgrind's core, though not of its interface for tools. */
extern void VG_(discard_translations)(Addr start, ULong length, const HChar *caller);

static Bool handles_faults;

void prune_note_signal_action(UWord signal, const vki_sigaction_toK_t *action, const void *old_action)
{
    if (handles_faults || !action || (signal != VKI_SIGSEGV && signal != VKI_SIGBUS && signal != VKI_SIGFPE))
        return;
    /* The old action may have been written over the new one. */
    handles_faults = action == old_action || action->ksa_handler != VKI_SIG_DFL;
    if (handles_faults)
        VG_(discard_translations)(0, 1ULL << 56, "pagelab");
}

/* A bit for each of the first 64 words of the guest's state, which hold the integer registers, the
   flags and the instruction pointer. */
typedef ULong Words;

static Words words_of(Int offset, Int size)
{
    Words words = 0;
    for (Int word = offset / 8; word <= (offset + size - 1) / 8 && word < 64; word++)
        words |= 1ULL << word;
    return words;
}

static Bool can_fault(const IRExpr *value)
{
    IROp operation = value->tag == Iex_Binop ? value->Iex.Binop.op : Iop_INVALID;
    return value->tag == Iex_Load || (Iop_DivU32 <= operation && operation <= Iop_DivModU32to32);
}

/* Within its instruction. A load may be there to fault, as a JVM's are, and only its result keeps it. */
static Bool follows_possible_fault(const IRSB *block, Int index)
{
    for (; index >= 0 && block->stmts[index]->tag != Ist_IMark; index--)
        if (block->stmts[index]->tag == Ist_WrTmp && can_fault(block->stmts[index]->Ist.WrTmp.data))
            return True;
    return False;
}

void prune_register_writes(IRSB *block, const VexGuestLayout *layout)
{
    /* Each exit sets the instruction pointer itself. */
    const Words pointer = words_of(layout->offset_IP, layout->sizeof_IP);
    const Words unseen_by_faults = handles_faults ? 0 : ~words_of(layout->offset_SP, layout->sizeof_SP);
    Words overwritten = pointer;
    for (Int index = block->stmts_used - 1; index >= 0; index--) {
        const IRStmt *statement = block->stmts[index];
        switch (statement->tag) {
        case Ist_Put: {
            Int offset = statement->Ist.Put.offset;
            Int size = sizeofIRType(typeOfIRExpr(block->tyenv, statement->Ist.Put.data));
            Words written = words_of(offset, size);
            if (size == 8 && offset % 8 == 0) {
                Bool keeps_load = handles_faults && written != pointer && follows_possible_fault(block, index);
                if (written & overwritten && !keeps_load)
                    block->stmts[index] = IRStmt_NoOp();
                overwritten |= written;
            }
            break;
        }
        case Ist_WrTmp: {
            const IRExpr *value = statement->Ist.WrTmp.data;
            if (value->tag == Iex_Get)
                overwritten &= ~words_of(value->Iex.Get.offset, sizeofIRType(value->Iex.Get.ty));
            else if (value->tag == Iex_GetI)
                overwritten = 0;
            else if (can_fault(value))
                overwritten &= unseen_by_faults;
            break;
        }
        case Ist_Store:
            overwritten &= unseen_by_faults;
            break;
        case Ist_Exit:
            overwritten &= pointer;
            break;
        case Ist_IMark:
        case Ist_NoOp:
        case Ist_AbiHint:
            break;
        default:
            overwritten = 0;
        }
    }
}
