/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Does under Valgrind, which cannot be ptraced, what pagelab's launcher does natively: it loads the
   image that holds the pools, and leads the system calls of the executable and its dynamic linker
   there. The constants are those of crates/inject/frontend and crates/inject/image. */

#include "redirect.h"

#include <elf.h>

#include "ir.h"
#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_machine.h"
#include "pub_tool_vki.h"

/* Part of Valgrind's core since 3.1, though not of its interface for tools. */
extern SysRes VG_(am_mmap_anon_fixed_client)(Addr start, SizeT length, UInt prot);

#define IMAGE_BASE (78ULL << 40)
enum { SYSTEM_CALL_ENTRY = 8, SYSCALL_LENGTH = 2, PASSED_ON = 0x70616765, MOST_SEGMENTS = 64 };

static Addr image_entry, image_end;
static struct {
    Addr start, end;
} redirected[MOST_SEGMENTS];
static Int redirected_count;

static void read_at(Int file, Off64T offset, void *buffer, SizeT length)
{
    VG_(lseek)(file, offset, VKI_SEEK_SET);
    tl_assert2(VG_(read)(file, buffer, length) == (Int)length, "cannot read pagelab's image");
}

static void load_image(const HChar *path)
{
    Int file = VG_(fd_open)(path, VKI_O_RDONLY, 0);
    Elf64_Ehdr header;
    read_at(file, 0, &header, sizeof header);
    for (Int index = 0; index < header.e_phnum; index++) {
        Elf64_Phdr segment;
        read_at(file, header.e_phoff + index * sizeof segment, &segment, sizeof segment);
        if (segment.p_type != PT_LOAD)
            continue;
        Addr address = IMAGE_BASE + segment.p_vaddr, start = VG_PGROUNDDN(address);
        UInt prot = VKI_PROT_READ | VKI_PROT_WRITE | (segment.p_flags & PF_X ? VKI_PROT_EXEC : 0);
        SysRes mapped =
            VG_(am_mmap_anon_fixed_client)(start, VG_PGROUNDUP(address + segment.p_memsz) - start, prot);
        tl_assert2(!sr_isError(mapped), "cannot map pagelab's image");
        read_at(file, segment.p_offset, (void *)address, segment.p_filesz);
        image_end = address + segment.p_memsz;
    }
    VG_(close)(file);
    image_entry = IMAGE_BASE + header.e_entry;
}

static void note_loaded_code(void)
{
    Addr starts[MOST_SEGMENTS];
    Int count = VG_(am_get_segment_starts)(SkFileC, starts, MOST_SEGMENTS);
    for (Int index = 0; index < count; index++) {
        const NSegment *segment = VG_(am_find_nsegment)(starts[index]);
        if (segment->hasX) {
            redirected[redirected_count].start = segment->start;
            redirected[redirected_count++].end = segment->end;
        }
    }
}

void redirect_start(ThreadId thread)
{
    static Bool has_started;
    const HChar *path = has_started ? NULL : VG_(getenv)("PAGELAB_IMAGE");
    has_started = True;
    if (!path)
        return;
    note_loaded_code();
    load_image(path);
    Addr program_entry = VG_(get_IP)(thread);
    VG_(set_shadow_regs_area)(thread, 0, GUEST(RCX), sizeof(Addr), (UChar *)&program_entry);
    VG_(set_shadow_regs_area)(thread, 0, GUEST(RIP), sizeof(Addr), (UChar *)&image_entry);
}

Bool redirect_holds(Addr address)
{
    return IMAGE_BASE <= address && address < image_end;
}

static Bool is_redirected(Addr site)
{
    for (Int index = 0; index < redirected_count; index++)
        if (redirected[index].start <= site && site <= redirected[index].end)
            return True;
    return False;
}

void redirect_system_call(IRSB *block, const VexGuestLayout *layout)
{
    if (block->jumpkind != Ijk_Sys_syscall || block->next->tag != Iex_Const)
        return;
    Addr site = block->next->Iex.Const.con->Ico.U64 - SYSCALL_LENGTH;
    if (!is_redirected(site))
        return;
    /* The call may change both registers, so neither holds anything of the program's. */
    IRExpr *mark = bind(block, Ity_I64, IRExpr_Get(GUEST(R11), Ity_I64));
    IRExpr *is_new = bind(block, Ity_I1, IRExpr_Binop(Iop_CmpNE64, mark, constant(PASSED_ON)));
    addStmtToIRSB(block, IRStmt_Put(GUEST(R11), constant(0)));
    addStmtToIRSB(block, IRStmt_Put(GUEST(RCX), constant(site)));
    IRConst *handler = IRConst_U64(image_entry + SYSTEM_CALL_ENTRY);
    addStmtToIRSB(block, IRStmt_Exit(is_new, Ijk_Boring, handler, layout->offset_IP));
}
