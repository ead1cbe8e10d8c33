/* Closes or reuses descriptors that it does not know, as daemons do, and then goes on working. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LAST = 1010 };

static void work(void) {
    for (volatile long step = 0; step < 20000000; step++) {}
}

int main(int argc, char **argv) {
    const char *way = argv[argc - 1];
    int low = dup(1), high = fcntl(1, F_DUPFD, LAST), closed = 0;
    work();
    if (!strcmp(way, "range")) closefrom(3);
    if (!strcmp(way, "each"))
        for (int it = 3; it <= LAST; it++) closed += !close(it) && it != low && it != high;
    if (!strcmp(way, "reuse")) {
        for (int it = low + 1; it < LAST; it++) dup2(1, it);
        for (int it = 3; it <= LAST; it++) closed += close(it) != 0;
    }
    work();
    int are_gone = fcntl(low, F_GETFD) < 0 && fcntl(high, F_GETFD) < 0;
    puts(are_gone && !closed ? "intact" : "changed");
}
