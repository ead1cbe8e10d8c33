/* SPDX-License-Identifier: GPL-2.0-or-later */

/* System calls for which Valgrind gives tools no function. */

#ifndef PAGELAB_KERNEL_H
#define PAGELAB_KERNEL_H

#include "pub_tool_basics.h"

/* Returns minus the error number on failure. */
static inline Long system_call(Long number, ULong a, ULong b, ULong c, ULong d)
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

#endif
