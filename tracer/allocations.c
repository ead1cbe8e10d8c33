/* SPDX-License-Identifier: GPL-2.0-or-later */

#include "allocations.h"

#include "blame.h"
#include "filter.h"
#include "instrument.h"
#include "ir.h"
#include "objects.h"
#include "owners.h"

#include "pub_tool_debuginfo.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_seqmatch.h"
#include "pub_tool_threadstate.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

#define NEVER (~(Addr)0)

/* Which arguments, counted from 1, multiply to a block's size; and which takes its address, if the
   result does not. A function without a size maps memory, and its system call says where. */
typedef struct {
    const HChar *pattern;
    UChar size, count, output;
} Allocator;

static const Allocator allocators[] = {
    {"malloc", 1, 0, 0},   {"calloc", 2, 1, 0},        {"realloc", 2, 0, 0},        {"reallocarray", 3, 2, 0},
    {"memalign", 2, 0, 0}, {"aligned_alloc", 2, 0, 0}, {"posix_memalign", 3, 0, 1}, {"valloc", 1, 0, 0},
    {"pvalloc", 1, 0, 0},  {"mallocx", 1, 0, 0},       {"rallocx", 2, 0, 0},        {"_Zn?m", 1, 0, 0},
    {"_Zn?mRKSt9nothrow_t", 1, 0, 0},                  {"_Zn?mSt11align_val_t*", 1, 0, 0},
    {"mmap", 0, 0, 0},     {"mmap64", 0, 0, 0},        {"mremap", 0, 0, 0},         {"sbrk", 0, 0, 0},
    {"shmat", 0, 0, 0},
};
/* Of a function's several names Valgrind keeps one, which may be the allocator's private one. */
static const HChar *const prefixes[] = {"__libc_", "__", "je_", "_rjem_", "mi_", "tc_"};

/* The allocating call that a thread is in. */
typedef struct {
    const Allocator *allocator;
    SiteId site;
    Addr sp, output;
    SizeT size;
} Call;

static const HChar *gate_path;
static Call *calls;
static ThreadId running;
/* The running thread's call has ended once a return leaves the stack pointer above this. */
static Addr awaited_sp = NEVER;

static const Allocator *allocator_at(Addr address)
{
    const HChar *symbol;
    HChar name[64] = "";
    if (!VG_(get_fnname_if_entry)(VG_(current_DiEpoch)(), address, &symbol))
        return NULL;
    for (UInt index = 0; index < sizeof prefixes / sizeof *prefixes; index++)
        if (!VG_(strncmp)(symbol, prefixes[index], VG_(strlen)(prefixes[index])))
            symbol += VG_(strlen)(prefixes[index]);
    for (UInt index = 0; index < sizeof name - 1 && symbol[index] && symbol[index] != '@'; index++)
        name[index] = symbol[index];
    for (UInt index = 0; index < sizeof allocators / sizeof *allocators; index++)
        if (VG_(string_match)(allocators[index].pattern, name))
            return &allocators[index];
    return NULL;
}

static UWord guest_register(Int offset)
{
    UWord value;
    VG_(get_shadow_regs_area)(running, (UChar *)&value, 0, offset, sizeof value);
    return value;
}

static UWord argument(UInt number, UWord otherwise)
{
    static const Int offsets[] = {GUEST(RDI), GUEST(RSI), GUEST(RDX)};
    return number ? guest_register(offsets[number - 1]) : otherwise;
}

/* Where operator new calls malloc, the inner call takes over, since it shows whose the heap is. */
static void enter(const Allocator *allocator)
{
    Call *call = &calls[running];
    if (call->allocator && !allocator->size)
        return;
    *call = (Call){
        .allocator = allocator,
        .site = site_of_call(running, allocator->size ? SITE_BLOCK : SITE_MAPPING),
        .sp = awaited_sp = guest_register(GUEST(RSP)),
        .output = argument(allocator->output, 0),
        .size = argument(allocator->size, 0) * argument(allocator->count, 1),
    };
}

static void leave(void)
{
    Call *call = &calls[running];
    Addr block = guest_register(GUEST(RAX));
    /* Otherwise an exception or a long jump has left the call. */
    if (guest_register(GUEST(RSP)) == call->sp + sizeof(Addr)) {
        if (call->output)
            block = (Int)block ? 0 : *(const Addr *)call->output;
        blame_drain();
        if (block)
            owners_set(block, call->size, call->site);
    }
    call->allocator = NULL;
    awaited_sp = NEVER;
}

static SiteId site_of_mapping(ThreadId thread)
{
    const Call *call = &calls[thread];
    if (!call->allocator)
        return site_of_call(thread, SITE_MAPPING);
    return call->allocator->size ? site_of_allocator(call->site) : call->site;
}

static const HChar *path_of(Int file)
{
    static HChar path[VKI_PATH_MAX];
    HChar link[40];
    VG_(sprintf)(link, "/proc/self/fd/%d", file);
    const SSizeT length = VG_(readlink)(link, path, sizeof path - 1);
    path[length < 0 ? 0 : length] = 0;
    /* The record has an entry a line. */
    for (HChar *end; (end = VG_(strchr)(path, '\n'));)
        *end = ' ';
    return path;
}

static SiteId site_of_mmap(SiteId call, const UWord *args)
{
    switch (object_of_mmap(args).kind) {
    case OBJECT_ANONYMOUS:
        return site_of_object(call, SITE_SHARED, "anonymous", args[1]);
    case OBJECT_MEMORY:
        return site_of_object(call, SITE_SHARED, path_of(args[4]), args[1]);
    case OBJECT_FILE:
        return args[3] & MAP_MODULE ? call : site_of_object(call, SITE_FILE, path_of(args[4]), args[1]);
    case OBJECT_CODE:
        blame_forget_code();
        return call;
    default:
        return call;
    }
}

void allocations_note_call(ThreadId thread, UInt number, const UWord *args, Addr result)
{
    if (number == __NR_mmap) {
        owners_set(result, args[1], site_of_mmap(site_of_mapping(thread), args));
    } else if (number == __NR_mremap) {
        owners_set(result, args[2], site_of_remapped(owners_get(args[0]), site_of_mapping(thread), args[2]));
    } else if (number == __NR_shmat) {
        const SizeT length = segment_length(result);
        owners_set(result, length, site_of_object(site_of_mapping(thread), SITE_SHARED, "System V", length));
    }
}

/* A helper that sees the integer registers and the instruction pointer, and may drain. */
static IRDirty *helper(void *function, IRExpr **arguments, const VexGuestLayout *layout)
{
    IRDirty *call = unsafeIRDirty_0_N(0, "allocations", VG_(fnptr_to_fnentry)(function), arguments);
    typedef typeof(call->fxState[0]) Effect;
    call->nFxState = 2;
    call->fxState[0] = (Effect){.fx = Ifx_Read, .offset = GUEST(RAX), .size = GUEST(RIP) + 8 - GUEST(RAX)};
    call->fxState[1] = (Effect){.fx = Ifx_Modify, .offset = layout->total_sizeB + CURSOR_SHADOW_OFFSET, .size = 8};
    return call;
}

/* Jumps are not followed, so a function's start is a superblock's. */
static IRSB *with_entry_noted(IRSB *in, const VexGuestLayout *layout)
{
    IRSB *out = deepCopyIRSBExceptStmts(in);
    Bool has_started = False;
    for (Int index = 0; index < in->stmts_used; index++) {
        IRStmt *statement = in->stmts[index];
        if (statement->tag == Ist_IMark && !has_started) {
            has_started = True;
            const Allocator *allocator = allocator_at(statement->Ist.IMark.addr);
            if (!allocator)
                return in;
            IRExpr **arguments = mkIRExprVec_1(mkIRExpr_HWord((HWord)allocator));
            addStmtToIRSB(out, IRStmt_Dirty(helper(enter, arguments, layout)));
        }
        addStmtToIRSB(out, statement);
    }
    return out;
}

IRSB *allocations_instrument(IRSB *in, const VexGuestLayout *layout)
{
    IRSB *out = instrument_superblock(with_entry_noted(in, layout), layout, blame_drain);
    if (out->jumpkind == Ijk_Ret) {
        IRExpr *awaited = bind(out, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, mkIRExpr_HWord((HWord)&awaited_sp)));
        IRExpr *sp = bind(out, Ity_I64, IRExpr_Get(GUEST(RSP), Ity_I64));
        IRDirty *call = helper(leave, mkIRExprVec_0(), layout);
        call->guard = bind(out, Ity_I1, IRExpr_Binop(Iop_CmpLT64U, awaited, sp));
        addStmtToIRSB(out, IRStmt_Dirty(call));
    }
    return out;
}

static void thread_runs(ThreadId thread, ULong blocks_done)
{
    struct vg_stat status;
    blame_is_counting = !gate_path || !sr_isError(VG_(stat)(gate_path, &status));
    running = thread;
    awaited_sp = calls[thread].allocator ? calls[thread].sp : NEVER;
    filter_resume(thread);
}

static void thread_pauses(ThreadId thread, ULong blocks_done)
{
    blame_drain();
}

static void thread_is_made(ThreadId parent, ThreadId child)
{
    calls[child].allocator = NULL;
}

static void in_forked_child(ThreadId thread)
{
    blame_reset();
}

void allocations_start(const HChar *gate)
{
    gate_path = gate;
    fetch_bits = 0;
    calls = VG_(calloc)("calls", VG_N_THREADS, sizeof *calls);
    sites_start();
    blame_reset();
    VG_(track_start_client_code)(thread_runs);
    VG_(track_stop_client_code)(thread_pauses);
    VG_(track_pre_thread_ll_create)(thread_is_made);
    VG_(atfork)(NULL, NULL, in_forked_child);
}
