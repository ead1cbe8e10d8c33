/* Has 8 MiB of code that starts at a multiple of 2 MiB in its segment, with a function in the middle.
   It runs that, and prints its result and which 2 MiB regions of the code are on huge pages.
   Usage: large_code [discard | spin SECONDS | load LIBRARY]
   With -DLIBRARY it has no main, and with -DHOST no large code. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "huge_regions.h"

void run_large_code(int discards, double seconds);

#ifndef HOST
__asm__(".text\n.balign 0x200000\nfirst_region: .fill 0x300000, 1, 0xcc\n"
        ".type count_down, @function\n"
        "count_down: mov %rdi, %rax\n1: dec %rdi\njnz 1b\nret\n"
        ".size count_down, . - count_down\n"
        ".org first_region + 0x800000, 0xcc\n");
__attribute__((visibility("hidden"))) extern char first_region[];
__attribute__((visibility("hidden"))) long count_down(long from);

void run_large_code(int discards, double seconds)
{
    if (discards && madvise(first_region, 8 << 20, MADV_DONTNEED))
        exit(1);
    for (size_t at = 0; at < 8 << 20; at += 4096)
        (void)((volatile char *)first_region)[at];
    printf("%ld ", count_down(42));
    print_huge_regions(first_region, 8 << 20);
    fflush(stdout);
    while (clock() < seconds * CLOCKS_PER_SEC)
        count_down(1000000);
}
#endif

#ifndef LIBRARY
int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
#ifdef HOST
    for (int round = 0; round < 2 && !strcmp(mode, "load"); round++) {
        void *library = dlopen(argv[2], RTLD_NOW);
        if (!library)
            return 1;
        ((typeof(run_large_code) *)dlsym(library, "run_large_code"))(0, 0);
        if (round == 1)
            return 0;
        dlclose(library);
    }
#pragma weak run_large_code
#endif
    run_large_code(!strcmp(mode, "discard"), !strcmp(mode, "spin") ? atof(argv[2]) : 0);
    return 0;
}
#endif
