/* Calls two functions that each jump through 4 MiB of code, and then forks a child that goes on
   or execs it again. Each program prints, from its own smaps, which 2 MiB
   regions of that code are on huge pages. Usage: hot_code [exec|fork] */

#include <sys/wait.h>
#include <unistd.h>

#include "huge_regions.h"

#define FUNCTION(name, pages)                                                                       \
    ".globl " #name "\n.type " #name ", @function\n" #name ":\n"                                    \
    ".rept " #pages " - 1\njmp 1f\n.balign 4096, 0xcc\n1:\n.endr\nret\n.balign 4096, 0xcc\n"        \
    ".size " #name ", . - " #name "\n"

__asm__(".pushsection .text\n.balign 2 << 20\n" FUNCTION(often, 1024) FUNCTION(seldom, 1024) ".popsection");
void often(void), seldom(void);

int main(int argc, char **argv)
{
    const char *next = argc > 1 ? argv[1] : "";
    for (int round = 0; round < 200; round++) {
        often();
        if (round % 4 == 0)
            seldom();
    }
    print_huge_regions(often, 8 << 20);
    fflush(stdout);
    if (*next && fork()) {
        wait(NULL);
    } else if (!strcmp(next, "exec")) {
        execl(argv[0], argv[0], NULL);
    } else if (*next) {
        often();
    }
    return 0;
}
