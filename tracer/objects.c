/* SPDX-License-Identifier: GPL-2.0-or-later */

#include "objects.h"

#include "kernel.h"
#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

enum { TMPFS = 0x01021994 };
#define HUGETLBFS 0x958458f6U

Object object_of_file(ObjectKind kind, ULong device, ULong inode, ULong offset)
{
    return (Object){kind, (device + 1) * 0x9e3779b97f4a7c15ULL + inode, offset};
}

static Bool is_in_memory(Int file)
{
    struct vki_statfs system;
    return system_call(__NR_fstatfs, file, (Addr)&system, 0, 0) == 0 &&
           (system.f_type == TMPFS || (UInt)system.f_type == HUGETLBFS);
}

Object object_of_mmap(const UWord *args)
{
    const UWord prot = args[2], flags = args[3];
    const Bool is_shared = (flags & VKI_MAP_SHARED) != 0;
    struct vg_stat status;
    /* /dev/zero gives anonymous memory too. */
    if (flags & VKI_MAP_ANONYMOUS || VG_(fstat)(args[4], &status) || !VKI_S_ISREG(status.mode))
        return (Object){is_shared ? OBJECT_ANONYMOUS : OBJECT_NONE, 0, 0};
    if (!is_shared && prot & VKI_PROT_WRITE)
        return (Object){OBJECT_NONE, 0, 0};
    /* A window gives each program its own copy. */
    if (!is_shared && prot & VKI_PROT_EXEC)
        return (Object){OBJECT_CODE, 0, 0};
    const ObjectKind kind = is_shared && is_in_memory(args[4]) ? OBJECT_MEMORY : OBJECT_FILE;
    return object_of_file(kind, status.dev, status.ino, args[5]);
}

Object object_of_shmat(const UWord *args)
{
    /* No file has device 0. */
    return object_of_file(OBJECT_SEGMENT, 0, (UInt)args[0], 0);
}

SizeT segment_length(Addr start)
{
    const NSegment *segment = VG_(am_find_nsegment)(start);
    return segment && segment->kind == SkShmC ? segment->end + 1 - start : 0;
}
