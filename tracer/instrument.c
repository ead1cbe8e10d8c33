/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Each access becomes one store at a fixed offset from the cursor, which moves only where the
   superblock can be left. Filtering happens later, in a loop that a real compiler optimises. */

#include "instrument.h"

#include "filter.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_machine.h"

typedef struct {
    IRSB *out;
    /* The cursor and its offset on entry, and what has been added to it since. */
    IRExpr *cursor, *offset;
    ULong added;
    Addr fetch_page;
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

static IRExpr *load(Builder *b, const ULong *variable)
{
    return bind(b, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, constant((Addr)variable)));
}

static void store(Builder *b, ULong *variable, IRExpr *value)
{
    addStmtToIRSB(b->out, IRStmt_Store(Iend_LE, constant((Addr)variable), value));
}

static IRExpr *apply(Builder *b, IROp operation, IRExpr *left, IRExpr *right)
{
    return bind(b, Ity_I64, IRExpr_Binop(operation, left, right));
}

static IRExpr *shift_left(Builder *b, IRExpr *value, UChar bits)
{
    return apply(b, Iop_Shl64, value, IRExpr_Const(IRConst_U8(bits)));
}

static void write_word(Builder *b, IRExpr *word)
{
    ULong bytes = b->added & CURSOR_OFFSET_MASK;
    tl_assert(bytes < 8 * RAW_SLACK);
    IRExpr *address = apply(b, Iop_Add64, b->offset, constant((Addr)raw_words + bytes));
    addStmtToIRSB(b->out, IRStmt_Store(Iend_LE, address, word));
}

static void append_access(Builder *b, Kind kind, IRExpr *address, Int size, IRExpr *guard)
{
    tl_assert(size > 0 && size <= RAW_GUARDED);
    ULong extent = size - 1 + (guard ? RAW_GUARDED : 0);
    IRExpr *word = shift_left(b, address, RAW_ADDRESS_SHIFT);
    word = apply(b, Iop_Or64, word, constant(extent << KIND_BITS | kind));
    if (guard)
        word = bind(b, Ity_I64, IRExpr_ITE(guard, word, constant(RAW_NOTHING)));
    else
        b->added += 1ULL << (kind == KIND_LOAD ? CURSOR_LOADS_SHIFT : CURSOR_STORES_SHIFT);
    write_word(b, word);
    b->added += 8;
}

static void release_load(Builder *b)
{
    if (b->load_address)
        append_access(b, KIND_LOAD, b->load_address, b->load_size, NULL);
    b->load_address = NULL;
}

/* A read-modify-write is translated once, so it counts as one store. */
static void note_access(Builder *b, Kind kind, IRExpr *address, Int size, IRExpr *guard)
{
    if (kind == KIND_STORE && !guard && b->load_address && size == b->load_size &&
        eqIRAtom(address, b->load_address))
        b->load_address = NULL;
    release_load(b);
    if (kind == KIND_LOAD && !guard) {
        b->load_address = address;
        b->load_size = size;
    } else {
        append_access(b, kind, address, size, guard);
    }
}

static void note_fetch(Builder *b, Addr address)
{
    if (b->fetch_page == address >> PAGE_BITS)
        return;
    b->fetch_page = address >> PAGE_BITS;
    write_word(b, constant(raw_fetch_word(b->fetch_page)));
    store(b, &last_fetch_page, constant(b->fetch_page));
    b->added += 8;
}

static void note_instruction(Builder *b, Addr address, UInt length)
{
    release_load(b);
    note_fetch(b, address);
    b->added += 1ULL << CURSOR_INSTRUCTIONS_SHIFT;
    if (length > 0)
        note_fetch(b, address + length - 1);
}

static void commit(Builder *b)
{
    release_load(b);
    store(b, &raw_cursor, apply(b, Iop_Add64, b->cursor, constant(b->added)));
}

static void drain_if_full(Builder *b)
{
    IRExpr *excess = apply(b, Iop_And64, load(b, &raw_cursor), constant(CURSOR_FULL_MASK));
    IRDirty *call = unsafeIRDirty_0_N(0, "filter_drain", VG_(fnptr_to_fnentry)(filter_drain),
                                      mkIRExprVec_0());
    call->guard = bind(b, Ity_I1, IRExpr_Binop(Iop_CmpNE64, excess, constant(0)));
    /* Declared, so that the optimiser does not reuse the cursor that it has just loaded. */
    call->mFx = Ifx_Modify;
    call->mAddr = constant((Addr)&raw_cursor);
    call->mSize = sizeof raw_cursor;
    addStmtToIRSB(b->out, IRStmt_Dirty(call));
}

/* Most superblocks start on the page that the last one ended on. Their fetch is written all the
   same, but the cursor does not move past it. */
static void enter(Builder *b, Addr address)
{
    drain_if_full(b);
    b->fetch_page = address >> PAGE_BITS;
    IRExpr *page = constant(b->fetch_page), *cursor = load(b, &raw_cursor);
    IRExpr *is_new = bind(b, Ity_I1, IRExpr_Binop(Iop_CmpNE64, load(b, &last_fetch_page), page));
    IRExpr *step = shift_left(b, bind(b, Ity_I64, IRExpr_Unop(Iop_1Uto64, is_new)), 3);
    store(b, &last_fetch_page, page);
    b->offset = apply(b, Iop_And64, cursor, constant(CURSOR_OFFSET_MASK));
    write_word(b, constant(raw_fetch_word(b->fetch_page)));
    b->offset = apply(b, Iop_Add64, b->offset, step);
    b->cursor = apply(b, Iop_Add64, cursor, step);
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
            note_access(b, KIND_LOAD, value->Iex.Load.addr, sizeofIRType(value->Iex.Load.ty), NULL);
        break;
    }
    case Ist_Store: {
        Int size = sizeofIRType(typeOfIRExpr(types, statement->Ist.Store.data));
        note_access(b, KIND_STORE, statement->Ist.Store.addr, size, NULL);
        break;
    }
    case Ist_LoadG: {
        const IRLoadG *load = statement->Ist.LoadG.details;
        IRType widened, loaded;
        typeOfIRLoadGOp(load->cvt, &widened, &loaded);
        note_access(b, KIND_LOAD, load->addr, sizeofIRType(loaded), load->guard);
        break;
    }
    case Ist_StoreG: {
        const IRStoreG *store = statement->Ist.StoreG.details;
        Int size = sizeofIRType(typeOfIRExpr(types, store->data));
        note_access(b, KIND_STORE, store->addr, size, store->guard);
        break;
    }
    case Ist_CAS: {
        const IRCAS *swap = statement->Ist.CAS.details;
        Int size = sizeofIRType(typeOfIRExpr(types, swap->dataLo)) * (swap->dataHi ? 2 : 1);
        note_access(b, KIND_STORE, swap->addr, size, NULL);
        break;
    }
    case Ist_Dirty: {
        const IRDirty *helper = statement->Ist.Dirty.details;
        Kind kind = helper->mFx == Ifx_Read ? KIND_LOAD : KIND_STORE;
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
    if (index == in->stmts_used)
        return in;
    enter(&b, in->stmts[index]->Ist.IMark.addr);
    for (; index < in->stmts_used; index++) {
        note_statement(&b, in->tyenv, in->stmts[index]);
        addStmtToIRSB(b.out, in->stmts[index]);
    }
    commit(&b);
    return b.out;
}
