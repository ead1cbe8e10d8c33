/* Starts a program in one of the ways that there are, and ends as it does.
   Usage: execs WAY PROGRAM [ARGS]...; the way `self` runs this file again for the rest. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char **command = argv + 2, *nothing[] = {NULL};
    const char *way = argc > 2 ? argv[1] : "";
    pid_t child = 0;
    int status;
    /* A failed exec must come back, with its own error. */
    if (execv("/no/such/program", command) != -1 || errno != ENOENT || execv("/", command) != -1 || errno != EACCES)
        return 3;
    if (!strcmp(way, "spawn") && posix_spawn(&child, command[0], NULL, NULL, command, environ))
        return 4;
    if (!strcmp(way, "fork") && (child = fork()) == 0)
        _exit(execv(command[0], command));
    if (!strcmp(way, "vfork") && (child = vfork()) == 0)
        _exit(execv(command[0], command));
    if (!strcmp(way, "empty"))
        execve(command[0], command, nothing);
    if (!strcmp(way, "descriptor"))
        fexecve(open(command[0], O_RDONLY | O_CLOEXEC), command, environ);
    if (!strcmp(way, "raw"))
        syscall(SYS_execve, command[0], command, environ);
    if (!strcmp(way, "self"))
        execv("/proc/self/exe", argv + 1);
    if (child <= 0 || wait(&status) != child || wait(NULL) != -1)
        return 5;
    return WEXITSTATUS(status);
}
