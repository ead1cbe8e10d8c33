/* SPDX-License-Identifier: GPL-2.0-or-later */

/* A parent may ignore a child that Valgrind has killed or let down, so each process reports for
   itself. All share one open log, which survives exec. Its lock therefore lasts exactly as long as
   the last of them, even while that is between two programs. */

#include "fates.h"

#include "kernel.h"
#include "pub_tool_aspacemgr.h"
#include "pub_tool_libcassert.h"
#include "pub_tool_libcbase.h"
#include "pub_tool_libcfile.h"
#include "pub_tool_libcprint.h"
#include "pub_tool_libcproc.h"
#include "pub_tool_tooliface.h"
#include "pub_tool_vki.h"
#include "pub_tool_vkiscnums.h"
#include "pub_tool_xarray.h"

#include "pub_tool_clientstate.h"

/* Part of Valgrind's core, though not of its interface for tools. More members follow. */
extern struct {
    Int fd;
} VG_(log_output_sink);

/* The numbers of calls are here because older Valgrinds do not know them. */
enum { CALL_RSEQ = 334, CALL_PIDFD_SEND_SIGNAL = 424, CALL_CLONE3 = 435, MOST_CALLS = 1024 };
enum { LOCK_SHARED = 1, MAY_EXECUTE = 1, LONGEST_INSTRUCTION = 15, GAVE_UP = 125 };
/* Valgrind has tens of gigabytes to give, so a smaller request fails for the program's own reasons. */
#define LARGE_REQUEST (1ULL << 30)

static Int process;
static Bool has_refused[MOST_CALLS], has_refused_memory, has_had_alarm;

/* One write a line, since all processes append. Valgrind may have left a line open. */
static void note(const HChar *format, ...)
{
    static HChar line[VKI_PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    Int length = VG_(sprintf)(line, "\npagelab %d ", process);
    VG_(vsnprintf)(line + length, sizeof line - length, format, arguments);
    va_end(arguments);
    for (; line[length]; length++)
        line[length] = line[length] == '\n' ? ' ' : line[length];
    line[length++] = '\n';
    VG_(write)(VG_(log_output_sink).fd, line, length);
}

static Bool is_readable(UWord address, SizeT length)
{
    return address && VG_(am_is_valid_for_client)(address, length, VKI_PROT_READ);
}

/* The next program's Valgrind gets these arguments, and would otherwise empty the log. */
static void pass_log_on(void)
{
    static HChar option[32];
    const Int log = VG_(log_output_sink).fd;
    VG_(sprintf)(option, "--log-fd=%d", log);
    for (Word index = 0; index < VG_(sizeXA)(VG_(args_for_valgrind)); index++) {
        HChar **argument = VG_(indexXA)(VG_(args_for_valgrind), index);
        if (!VG_(strncmp)(*argument, "--log-fd=", 9))
            VG_(close)(VG_(strtoll10)(*argument + 9, NULL));
        else if (VG_(strncmp)(*argument, "--log-file=", 11))
            continue;
        *argument = option;
    }
    if (system_call(__NR_fcntl, log, VKI_F_SETFL, VKI_O_APPEND, 0) ||
        system_call(__NR_fcntl, log, VKI_F_SETFD, 0, 0) || system_call(__NR_flock, log, LOCK_SHARED, 0, 0))
        fates_give_up("cannot lock its log");
}

static void in_forked_child(ThreadId thread)
{
    const Int parent = process;
    process = VG_(getpid)();
    VG_(memset)(has_refused, 0, sizeof has_refused);
    has_refused_memory = has_had_alarm = False;
    note("forked %d", parent);
}

static void before_signal(ThreadId thread, Int signal, Bool is_on_own_stack)
{
    has_had_alarm |= signal == VKI_SIGALRM;
}

void fates_start(void)
{
    process = VG_(getpid)();
    pass_log_on();
    note("started %s", VG_(args_the_exename));
    VG_(atfork)(NULL, NULL, in_forked_child);
    VG_(track_pre_deliver_signal)(before_signal);
}

void fates_before_call(UInt number, const UWord *args)
{
    const UWord path = args[number == __NR_execveat];
    if (number == __NR_execve || number == __NR_execveat)
        note("exec %s", is_readable(path, 1) ? (const HChar *)path : "");
    else if (number == __NR_kill && (Int)args[1])
        note("%s %d %d", has_had_alarm ? "times-out" : "signals", (Int)args[0], (Int)args[1]);
    else if (number == CALL_PIDFD_SEND_SIGNAL && (Int)args[1])
        note("signals 0 %d", (Int)args[1]);
    else if (number == __NR_prctl && (Int)args[0] == VKI_PR_SET_PDEATHSIG)
        note("signals %d %d", process, (Int)args[1]);
}

static void note_failure(UInt number, const UWord *args, UWord error)
{
    const UWord length = number == __NR_mmap ? args[1] : number == __NR_mremap ? args[2] : 0;
    if (number == __NR_execve || number == __NR_execveat) {
        note("stayed");
    } else if (length >= LARGE_REQUEST && (error == VKI_EINVAL || error == VKI_ENOMEM) && !has_refused_memory) {
        has_refused_memory = True;
        note("no-room %lu", length);
    } else if (error == VKI_ENOSYS && number < MOST_CALLS && !has_refused[number]) {
        has_refused[number] = True;
        /* glibc tries these two in every program, and does the same work without them. */
        if (number != CALL_RSEQ && number != CALL_CLONE3)
            note("no-call %u", number);
    }
}

void fates_after_call(UInt number, const UWord *args, SysRes result)
{
    if (sr_isError(result))
        note_failure(number, args, sr_Err(result));
    else if (number == __NR_wait4 && sr_Res(result))
        note("reaped %d", (Int)sr_Res(result));
    else if (number == __NR_waitid && is_readable(args[2], sizeof(vki_siginfo_t)))
        note("reaped %d", ((const vki_siginfo_t *)args[2])->_sifields._sigchld._pid);
}

void fates_give_up(const HChar *cause)
{
    note("gave-up %s", cause);
    VG_(exit)(GAVE_UP);
}

void fates_stop(void)
{
    note("stopped");
    VG_(exit)(GAVE_UP);
}

/* Valgrind tells a tool of none of the following, so the link puts these before its functions. */

extern void __real_vgPlain_client_exit(Int status);

void __wrap_vgPlain_client_exit(Int status)
{
    note("ended %d", status & 0xff);
    __real_vgPlain_client_exit(status);
}

extern void __real_vgPlain_kill_self(Int signal);

void __wrap_vgPlain_kill_self(Int signal)
{
    note("ended %d", -signal);
    __real_vgPlain_kill_self(signal);
}

extern void __real_vgPlain_synth_sigill(ThreadId thread, Addr address);

void __wrap_vgPlain_synth_sigill(ThreadId thread, Addr address)
{
    HChar bytes[2 * LONGEST_INSTRUCTION + 1] = "";
    for (Int index = 0; index < LONGEST_INSTRUCTION && is_readable(address + index, 1); index++)
        VG_(sprintf)(bytes + 2 * index, "%02x", ((const UChar *)address)[index]);
    note("illegal %s", bytes);
    __real_vgPlain_synth_sigill(thread, address);
}

extern Int __real_vgPlain_check_executable(Bool *is_privileged, const HChar *path, Bool allows_privilege);

Int __wrap_vgPlain_check_executable(Bool *is_privileged, const HChar *path, Bool allows_privilege)
{
    const Int error = __real_vgPlain_check_executable(is_privileged, path, allows_privilege);
    /* The tool has not started while Valgrind looks at the first program. */
    if (process && is_privileged && *is_privileged && !system_call(__NR_access, (ULong)path, MAY_EXECUTE, 0, 0))
        note("privileged %s", path);
    return error;
}
