/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Each access becomes one store at a fixed offset from the cursor, which moves only where the
   superblock can be left. Filtering happens later, in a loop that a real compiler optimises. */

#include "instrument.h"

#include "pub_tool_libcassert.h"
#include "pub_tool_machine.h"
#include "stream.h"

typedef struct {
    IRSB *out;
    IRExpr *cursor; /* as it stood on entry */
    Int words;      /* appended since */
    /* The fetch word that is still counting instructions, and its granule. */
    IRConst *fetch;
    Addr fetch_granule;
    /* The latest load of this instruction, held back in case a store to it follows. */
    IRExpr *load_address;
    Int load_size;
} Builder;

static IRExpr *constant(ULong value)
{
    return IRExpr_Const(IRConst_U64(value));
}

/* The output must be flat: operands are temporaries or constants. */
static IRExpr *bind(Builder *b, IRType type, IRExpr *value)
{
    IRTemp temporary = newIRTemp(b->out->tyenv, type);
    addStmtToIRSB(b->out, IRStmt_WrTmp(temporary, value));
    return IRExpr_RdTmp(temporary);
}

static IRExpr *load_cursor(Builder *b)
{
    return bind(b, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, constant((Addr)&raw_cursor)));
}

static IRExpr *next_slot(Builder *b)
{
    return bind(b, Ity_I64, IRExpr_Binop(Iop_Add64, b->cursor, constant(8 * b->words)));
}

static void append(Builder *b, IRExpr *word)
{
    tl_assert(b->words < RAW_SLACK);
    addStmtToIRSB(b->out, IRStmt_Store(Iend_LE, next_slot(b), word));
    b->words++;
}

static void append_access(Builder *b, RawKind kind, IRExpr *address, Int size, IRExpr *guard)
{
    tl_assert(size > 0 && size <= RAW_AMOUNT_MAX);
    IRExpr *shift = IRExpr_Const(IRConst_U8(RAW_ADDRESS_SHIFT));
    IRExpr *word = bind(b, Ity_I64, IRExpr_Binop(Iop_Shl64, address, shift));
    word = bind(b, Ity_I64, IRExpr_Binop(Iop_Or64, word, constant(size << RAW_AMOUNT_SHIFT | kind)));
    if (guard)
        word = bind(b, Ity_I64, IRExpr_ITE(guard, word, constant(RAW_NOTHING)));
    append(b, word);
}

static void release_load(Builder *b)
{
    if (b->load_address)
        append_access(b, RAW_LOAD, b->load_address, b->load_size, NULL);
    b->load_address = NULL;
}

/* A read-modify-write is translated once, so it counts as one store. */
static void note_access(Builder *b, RawKind kind, IRExpr *address, Int size, IRExpr *guard)
{
    if (kind == RAW_STORE && !guard && b->load_address && size == b->load_size &&
        eqIRAtom(address, b->load_address))
        b->load_address = NULL;
    release_load(b);
    if (kind == RAW_LOAD && !guard) {
        b->load_address = address;
        b->load_size = size;
    } else {
        append_access(b, kind, address, size, guard);
    }
}

static void note_fetch(Builder *b, Addr address)
{
    if (b->fetch && b->fetch_granule == address >> granule_bits)
        return;
    b->fetch = IRConst_U64(address << RAW_ADDRESS_SHIFT | RAW_FETCH);
    b->fetch_granule = address >> granule_bits;
    append(b, IRExpr_Const(b->fetch));
}

static void note_instruction(Builder *b, Addr address, UInt length)
{
    release_load(b);
    note_fetch(b, address);
    b->fetch->Ico.U64 += 1 << RAW_AMOUNT_SHIFT;
    if (length > 0)
        note_fetch(b, address + length - 1);
}

static void commit(Builder *b)
{
    release_load(b);
    addStmtToIRSB(b->out, IRStmt_Store(Iend_LE, constant((Addr)&raw_cursor), next_slot(b)));
    b->fetch = NULL;
}

static void drain_if_full(Builder *b)
{
    IRExpr *limit = constant((Addr)(raw_words + RAW_LIMIT));
    IRDirty *call = unsafeIRDirty_0_N(0, "stream_drain", VG_(fnptr_to_fnentry)(stream_drain),
                                      mkIRExprVec_0());
    call->guard = bind(b, Ity_I1, IRExpr_Binop(Iop_CmpLE64U, limit, load_cursor(b)));
    /* Declared, so that the optimiser does not reuse the cursor that it has just loaded. */
    call->mFx = Ifx_Modify;
    call->mAddr = constant((Addr)&raw_cursor);
    call->mSize = sizeof raw_cursor;
    addStmtToIRSB(b->out, IRStmt_Dirty(call));
}

static void note_statement(Builder *b, const IRTypeEnv *types, const IRStmt *statement)
{
    switch (statement->tag) {
    case Ist_IMark:
        note_instruction(b, statement->Ist.IMark.addr, statement->Ist.IMark.len);
        break;
    case Ist_WrTmp: {
        const IRExpr *value = statement->Ist.WrTmp.data;
        if (value->tag == Iex_Load)
            note_access(b, RAW_LOAD, value->Iex.Load.addr, sizeofIRType(value->Iex.Load.ty), NULL);
        break;
    }
    case Ist_Store: {
        Int size = sizeofIRType(typeOfIRExpr(types, statement->Ist.Store.data));
        note_access(b, RAW_STORE, statement->Ist.Store.addr, size, NULL);
        break;
    }
    case Ist_LoadG: {
        const IRLoadG *load = statement->Ist.LoadG.details;
        IRType widened, loaded;
        typeOfIRLoadGOp(load->cvt, &widened, &loaded);
        note_access(b, RAW_LOAD, load->addr, sizeofIRType(loaded), load->guard);
        break;
    }
    case Ist_StoreG: {
        const IRStoreG *store = statement->Ist.StoreG.details;
        Int size = sizeofIRType(typeOfIRExpr(types, store->data));
        note_access(b, RAW_STORE, store->addr, size, store->guard);
        break;
    }
    case Ist_CAS: {
        const IRCAS *swap = statement->Ist.CAS.details;
        Int size = sizeofIRType(typeOfIRExpr(types, swap->dataLo)) * (swap->dataHi ? 2 : 1);
        note_access(b, RAW_STORE, swap->addr, size, NULL);
        break;
    }
    case Ist_Dirty: {
        const IRDirty *helper = statement->Ist.Dirty.details;
        RawKind kind = helper->mFx == Ifx_Read ? RAW_LOAD : RAW_STORE;
        if (helper->mFx != Ifx_None)
            note_access(b, kind, helper->mAddr, helper->mSize, helper->guard);
        break;
    }
    case Ist_Exit:
        commit(b);
        break;
    default:
        break;
    }
}

IRSB *instrument_superblock(IRSB *in)
{
    Builder b = {.out = deepCopyIRSBExceptStmts(in)};
    Int index = 0;
    /* What precedes the first instruction is Valgrind's own and must stay first. */
    for (; index < in->stmts_used && in->stmts[index]->tag != Ist_IMark; index++)
        addStmtToIRSB(b.out, in->stmts[index]);
    drain_if_full(&b);
    b.cursor = load_cursor(&b);
    for (; index < in->stmts_used; index++) {
        note_statement(&b, in->tyenv, in->stmts[index]);
        addStmtToIRSB(b.out, in->stmts[index]);
    }
    commit(&b);
    return b.out;
}
