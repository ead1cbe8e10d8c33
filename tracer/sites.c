/* SPDX-License-Identifier: GPL-2.0-or-later */

#include "sites.h"

#include "pub_tool_aspacemgr.h"
#include "pub_tool_debuginfo.h"
#include "pub_tool_deduppoolalloc.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_machine.h"
#include "pub_tool_mallocfree.h"
#include "pub_tool_stacktrace.h"
#include "pub_tool_vki.h"

enum { MOST_FRAMES = 24, RECENT_CALLS = 1 << 10, POOL_BYTES = 1 << 20 };

/* A frame names its file, as the addresses of a closed library may go to another. */
typedef struct {
    const HChar *file;
    Addr address;
} Frame;

/* It has no padding, so equal sites have equal bytes. */
typedef struct {
    UInt kind, frame_count;
    const HChar *variable;
    SizeT size;
    Frame frames[MOST_FRAMES];
} Site;

/* A call that was unwound, and where its return addresses lay. While they still do, a call from
   the same place needs no unwinding, which would take several times as long as malloc itself. */
typedef struct {
    SiteId site;
    UInt depth;
    Addr ips[MOST_FRAMES], sps[MOST_FRAMES];
} Call;

static DedupPoolAlloc *sites, *names;
static Call *recent_calls;
/* For each site, the last edition that described it. */
static UInt *editions, edition_count;

void sites_start(void)
{
    sites = VG_(newDedupPA)(POOL_BYTES, sizeof(Addr), VG_(malloc), "sites", VG_(free));
    names = VG_(newDedupPA)(POOL_BYTES, 1, VG_(malloc), "names", VG_(free));
    recent_calls = VG_(calloc)("calls", RECENT_CALLS, sizeof *recent_calls);
}

static SiteId identify(const Site *site)
{
    return VG_(allocFixedEltDedupPA)(sites, sizeof *site, site);
}

static const HChar *keep_name(const HChar *name)
{
    return VG_(allocEltDedupPA)(names, VG_(strlen)(name) + 1, name);
}

/* Valgrind gives a caller's address as the last byte of its call. */
static Bool returns_to(const Call *call, UInt frame)
{
    return ((const Addr *)call->sps[frame])[-1] == call->ips[frame] + 1;
}

static Bool is_repeat(const Call *call, ThreadId thread, Addr ip, Addr sp)
{
    if (!call->depth || call->ips[0] != ip || call->sps[0] != sp)
        return False;
    /* Only the thread's own stack is sure to be readable still. */
    const Addr top = VG_(thread_get_stack_max)(thread);
    if (call->sps[call->depth - 1] > top || top - sp >= VG_(thread_get_stack_size)(thread))
        return False;
    for (UInt frame = 1; frame < call->depth; frame++)
        if (!returns_to(call, frame))
            return False;
    return True;
}

/* Without unwind tables Valgrind guesses, so a frame counts only if the stack bears it out. */
static Bool is_genuine(const Call *call, UInt frame)
{
    const Addr slot = call->sps[frame] - sizeof(Addr);
    return call->sps[frame] > call->sps[frame - 1] &&
           VG_(am_is_valid_for_client)(slot, sizeof(Addr), VKI_PROT_READ) && returns_to(call, frame);
}

SiteId site_of_call(ThreadId thread, SiteKind kind)
{
    const Addr ip = VG_(get_IP)(thread), sp = VG_(get_SP)(thread);
    /* A system call may be made with any stack pointer, but a function starts at its return address. */
    const Addr caller = kind == SITE_BLOCK ? *(const Addr *)sp : 0;
    Call *call = &recent_calls[(caller ^ sp >> 4) % RECENT_CALLS];
    if (is_repeat(call, thread, ip, sp))
        return call->site;

    Site site = {.kind = kind};
    const UInt depth = VG_(get_StackTrace)(thread, call->ips, MOST_FRAMES, call->sps, NULL, 0);
    for (UInt frame = 0; frame < depth && (frame == 0 || is_genuine(call, frame)); frame++) {
        const DebugInfo *code = VG_(find_DebugInfo)(VG_(current_DiEpoch)(), call->ips[frame]);
        if (!code)
            break;
        site.frames[site.frame_count++] = (Frame){keep_name(VG_(DebugInfo_get_filename)(code)),
                                                  call->ips[frame] - VG_(DebugInfo_get_text_bias)(code)};
    }
    call->depth = site.frame_count > 1 ? site.frame_count : 0;
    return call->site = identify(&site);
}

SiteId site_of_allocator(SiteId block)
{
    const Site *served = VG_(indexEltNumber)(sites, block);
    return identify(&(Site){SITE_ALLOCATOR, served->frame_count > 0, NULL, 0, {served->frames[0]}});
}

SiteId site_of_object(SiteId call, SiteKind kind, const HChar *name, SizeT size)
{
    Site site = *(const Site *)VG_(indexEltNumber)(sites, call);
    site.kind = kind;
    site.variable = keep_name(name);
    site.size = size;
    return identify(&site);
}

SiteId site_of_remapped(SiteId old, SiteId call, SizeT size)
{
    const Site *site = old == NO_SITE ? NULL : VG_(indexEltNumber)(sites, old);
    return site && site->size ? site_of_object(old, site->kind, site->variable, size) : call;
}

SiteId site_of_code(Addr address)
{
    const DiEpoch epoch = VG_(current_DiEpoch)();
    const DebugInfo *code = VG_(find_DebugInfo)(epoch, address);
    if (!code)
        return identify(&(Site){.kind = SITE_UNKNOWN});
    Frame frame = {keep_name(VG_(DebugInfo_get_filename)(code)), 0};
    const HChar *name;
    /* Valgrind tells a function's start only by the "+OFFSET" after its name. */
    if (VG_(get_fnname_w_offset)(epoch, address, &name)) {
        const HChar *plus = VG_(strrchr)(name, '+');
        frame.address = address - (plus ? VG_(strtoll10)(plus + 1, NULL) : 0) - VG_(DebugInfo_get_text_bias)(code);
    }
    return identify(&(Site){SITE_CODE, 1, NULL, 0, {frame}});
}

SiteId site_of_variable(Addr address)
{
    const HChar *name;
    PtrdiffT offset;
    if (!VG_(get_datasym_and_offset)(VG_(current_DiEpoch)(), address, &name, &offset))
        return identify(&(Site){.kind = SITE_UNKNOWN});
    return identify(&(Site){.kind = SITE_STATIC, .variable = keep_name(name)});
}

void site_describe(SiteId id, UInt edition, void (*print)(SiteId id, const HChar *format, ...))
{
    static const HChar *const kinds[] = {"block", "mapping", "allocator", "static", "unknown", "shared", "file", "code"};
    if (id >= edition_count) {
        VG_(free)(editions);
        edition_count = VG_(sizeDedupPA)(sites) + 1;
        editions = VG_(calloc)("editions", edition_count, sizeof *editions);
    }
    if (editions[id] == edition)
        return;
    editions[id] = edition;
    const Site *site = VG_(indexEltNumber)(sites, id);
    print(id, "site %s %s", kinds[site->kind], site->variable ? site->variable : "");
    if (site->size)
        print(id, "size %lu", site->size);
    for (UInt frame = 0; frame < site->frame_count; frame++)
        print(id, "frame %lu %s", site->frames[frame].address, site->frames[frame].file);
}
