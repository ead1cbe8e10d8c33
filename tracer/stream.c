/* SPDX-License-Identifier: GPL-2.0-or-later */

/* Sends blocks to the recorder. */

#include "stream.h"

#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"

/* Valgrind's core moves a descriptor out of the program's reach, but no public header says so. */
extern Int VG_(safe_fd)(Int oldfd);

enum { MSG_NOSIGNAL = 0x4000 };

Block block;
static Int channel = -1;

/* Tools have no socket functions, so these calls go straight to the kernel. */
static Long system_call(Long number, ULong a, ULong b, ULong c, ULong d)
{
    register ULong r10 __asm__("r10") = d;
    register ULong r8 __asm__("r8") = 0;
    register ULong r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static void give_up(const HChar *cause)
{
    VG_(fmsg)("%s\n", cause);
    VG_(exit)(125);
}

static void send_all(const void *start, SizeT length)
{
    for (const HChar *next = start, *end = next + length; next < end;) {
        Long sent = system_call(__NR_sendto, channel, (ULong)next, end - next, MSG_NOSIGNAL);
        if (sent < 0 && sent != -VKI_EINTR)
            give_up("the recorder has stopped");
        next += sent > 0 ? sent : 0;
    }
}

void stream_send_block(void)
{
    send_all(&block, offsetof(Block, notices) + block.notice_count * sizeof *block.notices);
    send_all(block.fresh, block.fresh_count * sizeof *block.fresh);
    send_all(block.codes, block.code_count * sizeof *block.codes);
    block.notice_count = block.fresh_count = block.code_count = 0;
}

void stream_await_receipt(void)
{
    HChar receipt;
    while (system_call(__NR_read, channel, (ULong)&receipt, 1, 0) == -VKI_EINTR)
        continue;
}

void stream_open(const HChar *socket_path)
{
    struct vki_sockaddr_un address = {.sun_family = VKI_AF_UNIX};
    VG_(strncpy)(address.sun_path, socket_path, sizeof address.sun_path - 1);
    if (channel >= 0)
        VG_(close)(channel);
    Long fresh = system_call(__NR_socket, VKI_AF_UNIX, VKI_SOCK_STREAM, 0, 0);
    if (fresh < 0 || system_call(__NR_connect, fresh, (ULong)&address, sizeof address, 0) < 0)
        give_up("cannot reach the recorder");
    channel = VG_(safe_fd)(fresh);
}
