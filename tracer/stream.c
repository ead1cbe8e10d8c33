/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Hands blocks to the recorder. They lie in shared memory, as a socket's copies would cost a sixth
   of all tracing; the socket only says when one is full, and when it has been read. */

#include "stream.h"

#include "fates.h"
#include "kernel.h"
#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

/* Parts of Valgrind's core, though not of its interface for tools. The first moves a descriptor out
   of the program's reach. */
extern Int VG_(safe_fd)(Int oldfd);
extern SysRes VG_(am_shared_mmap_file_float_valgrind)(SizeT length, UInt prot, Int fd, Off64T offset);

enum { MSG_NOSIGNAL = 0x4000, MFD_CLOEXEC = 1, SHARED_BLOCKS = 2 };
#define SHARED_BYTES VG_PGROUNDUP(SHARED_BLOCKS * sizeof(Block))

Block *block;
static Block *shared;
static ULong sent, received;
static Int channel = -1;

/* One byte goes out, or comes in. */
static void exchange(Long call, const void *argument, ULong more, ULong flags)
{
    Long count;
    do
        count = system_call(call, channel, (ULong)argument, more, flags);
    while (count == -VKI_EINTR);
    if (count != 1)
        fates_stop();
}

static void await_receipts(ULong most_outstanding)
{
    for (HChar receipt; sent - received > most_outstanding; received++)
        exchange(__NR_read, &receipt, 1, 0);
}

void stream_send_block(void)
{
    exchange(__NR_sendto, "", 1, MSG_NOSIGNAL);
    block = &shared[++sent % SHARED_BLOCKS];
    await_receipts(SHARED_BLOCKS - 1);
    block->notice_count = block->fresh_count = block->code_count = 0;
}

void stream_await_receipts(void)
{
    await_receipts(0);
}

static void share_memory(void)
{
    if (shared)
        VG_(am_munmap_valgrind)((Addr)shared, SHARED_BYTES);
    Long file = system_call(__NR_memfd_create, (ULong) "pagelab", MFD_CLOEXEC, 0, 0);
    if (file < 0 || system_call(__NR_ftruncate, file, SHARED_BYTES, 0, 0) < 0)
        fates_give_up("cannot make memory to share with the recorder");
    SysRes mapped = VG_(am_shared_mmap_file_float_valgrind)(SHARED_BYTES, VKI_PROT_READ | VKI_PROT_WRITE, file, 0);
    if (sr_isError(mapped))
        fates_give_up("cannot map memory to share with the recorder");
    block = shared = (Block *)sr_Res(mapped);
    sent = received = 0;

    struct {
        struct vki_cmsghdr header;
        Int file;
    } rights = {{sizeof rights.header + sizeof rights.file, VKI_SOL_SOCKET, VKI_SCM_RIGHTS}, file};
    struct vki_iovec byte = {"", 1};
    struct vki_msghdr message = {
        .msg_iov = &byte, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    exchange(__NR_sendmsg, &message, MSG_NOSIGNAL, 0);
    VG_(close)(file);
}

void stream_open(const HChar *socket_path)
{
    struct vki_sockaddr_un address = {.sun_family = VKI_AF_UNIX};
    VG_(strncpy)(address.sun_path, socket_path, sizeof address.sun_path - 1);
    if (channel >= 0)
        VG_(close)(channel);
    Long fresh = system_call(__NR_socket, VKI_AF_UNIX, VKI_SOCK_STREAM, 0, 0);
    if (fresh < 0 || system_call(__NR_connect, fresh, (ULong)&address, sizeof address, 0) < 0)
        fates_give_up("cannot reach the recorder, as happens after a change of user or of root");
    channel = VG_(safe_fd)(fresh);
    share_memory();
}
