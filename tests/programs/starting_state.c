/* Appends its arguments, environment, signals and limits to the file that its first argument names.
   With SERVES defined it then waits to be stopped. */

#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The variables through which pagelab does its work. */
static int is_pagelabs(const char *entry)
{
    static const char *const names[] = {"PAGELAB_PLAN=", "PAGELAB_PAGER", "LD_PRELOAD=", "GLIBC_TUNABLES="};
    for (size_t index = 0; index < sizeof names / sizeof *names; index++)
        if (!strncmp(entry, names[index], strlen(names[index])))
            return 1;
    return 0;
}

int main(int argc, char **argv)
{
    static char buffer[1 << 16], line[4096];
    FILE *log = argc > 1 ? fopen(argv[1], "a") : NULL;
    FILE *status = fopen("/proc/self/status", "r"), *limits = fopen("/proc/self/limits", "r");
    if (!log || !status || !limits)
        return 2;
    /* One write, since copies may run side by side. */
    setvbuf(log, buffer, _IOFBF, sizeof buffer);
    for (int index = 1; index < argc; index++)
        fprintf(log, "%s%c", argv[index], 0);
    for (char **entry = environ; *entry; entry++)
        if (!is_pagelabs(*entry))
            fprintf(log, "%s%c", *entry, 0);
    while (fgets(line, sizeof line, status))
        if (strstr(line, "SigIgn") || strstr(line, "SigBlk") || strstr(line, "Umask") || strstr(line, "THP"))
            fputs(line, log);
    while (fgets(line, sizeof line, limits))
        fputs(line, log);
#ifdef SERVES
    signal(SIGTERM, _exit);
#endif
    fprintf(log, "END%c", 0);
    fclose(log);
#ifdef SERVES
    pause();
#endif
    return 0;
}
