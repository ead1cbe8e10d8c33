// A process fills memory, and its child reads it. The child has another parent from its start, as
// a daemon has if the process that forked it is quick to end.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 2000 };
static volatile char memory[PAGES][PAGE];

int main(void) {
    if (fork()) return wait(0) < 0 || wait(0) < 0;
    for (int page = 0; page < PAGES; page++) memory[page][0] = 1;
    if (syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0)) return 0;
    for (int page = 0; page < PAGES; page++) (void)memory[page][0];
    return 0;
}
