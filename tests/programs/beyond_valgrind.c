/* Does one thing that Valgrind cannot, or could not by default. Usage: beyond_valgrind DEED */

#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef STATIC_BYTES
char statics[STATIC_BYTES];
#endif

static void leave_quietly(int signal)
{
    _exit(signal != SIGILL);
}

static int nothing(void *argument)
{
    return argument != NULL;
}

/* Touches each page of 40 MiB of stack. */
static int descend(int depth)
{
    volatile char frame[4000];
    frame[0] = 0;
    return depth ? descend(depth - 1) + frame[0] : 0;
}

/* process_mrelease, which Valgrind does not know and the kernel answers with another error. */
static int has_new_call(void)
{
    return syscall(448, -1, 0) < 0 && errno != ENOSYS;
}

int main(int count, char **arguments)
{
    static char stack[1 << 16];
    const char *deed = arguments[count - 1];
    if (!strcmp(deed, "caught-avx512"))
        signal(SIGILL, leave_quietly);
    if (strstr(deed, "avx512"))
        __asm__ volatile("vpxord %zmm0, %zmm0, %zmm0");
    if (!strcmp(deed, "trap"))
        __builtin_trap();
    if (!strcmp(deed, "stack"))
        return descend(10000);
    if (!strcmp(deed, "clone"))
        return waitpid(clone(nothing, stack + sizeof stack, CLONE_VM | SIGCHLD, NULL), NULL, 0) < 0;
    if (!strcmp(deed, "needs-call"))
        return !has_new_call();
    if (!strcmp(deed, "tries-call"))
        has_new_call();
    if (!strcmp(deed, "mapping"))
        return mmap(NULL, 20ULL << 40, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED;
    if (!strcmp(deed, "other-user"))
        return setuid(65534) || (fork() && wait(NULL) < 0);
    if (!strcmp(deed, "alarm")) {
        ualarm(1000, 0);
        pause();
    }
    return 0;
}
