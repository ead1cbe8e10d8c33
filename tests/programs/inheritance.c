/* Prints what a program inherits from whoever started it. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    char line[4096] = "";
    for (int index = 0; index < argc; index++)
        printf("argument %s\n", argv[index]);
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "PAGELAB_PLAN=", 13) && strncmp(*entry, "LD_PRELOAD=", 11))
            puts(*entry);
    for (int descriptor = 0; descriptor < 64; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0)
            printf("descriptor %d\n", descriptor);
    if (readlink("/proc/self/exe", line, sizeof line - 1) > 0)
        puts(line);
    printf("children: %d\n", waitpid(-1, NULL, WNOHANG | __WALL));
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < 32; number++) {
        struct sigaction action;
        sigaction(number, NULL, &action);
        printf("%d%d ", sigismember(&blocked, number), action.sa_handler == SIG_IGN);
    }
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strstr(line, "Name:") || strstr(line, "TracerPid") || strstr(line, "NoNewPrivs") || strstr(line, "Seccomp"))
            fputs(line, stdout);
    return 0;
}
