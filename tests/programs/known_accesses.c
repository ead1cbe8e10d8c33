/* Makes ROUNDS x 10,000 accesses of one kind, each to pages that no TLB still holds.
   Usage: known_accesses load|store|modify|unused|crossing|refault|wipe ROUNDS */

#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 4096, STEPS = 10000, SIZE = 2 * STEPS * PAGE };

/* Three instructions a step besides the one under test, and no other access. */
#define SWEEP(instructions, address)                                              \
    do {                                                                          \
        char *cursor = address;                                                   \
        long left = STEPS;                                                        \
        __asm__ volatile("1: " instructions "; add $8192, %0; dec %1; jnz 1b"     \
                         : "+r"(cursor), "+r"(left)                               \
                         :                                                        \
                         : "rax", "memory", "cc");                                \
    } while (0)

int main(int argc, char **argv)
{
    char *map = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char kind = argc == 3 ? argv[1][0] : 0;
    for (int rounds = atoi(argv[2]); rounds > 0; rounds--) {
        switch (kind) {
        case 'l':
            SWEEP("add (%0), %%rax", map);
            break;
        case 's':
            SWEEP("mov %1, (%0)", map);
            break;
        case 'm':
            SWEEP("incq (%0)", map);
            break;
        case 'u':
            SWEEP("mov (%0), %%rax; xor %%eax, %%eax", map);
            break;
        case 'c':
            SWEEP("add (%0), %%rax", map + PAGE - 4);
            break;
        case 'w': {
            /* One instruction for all the pages, with 512 stores to each. */
            char *cursor = map;
            long words = STEPS * PAGE / 8;
            __asm__ volatile("rep stosq" : "+D"(cursor), "+c"(words) : "a"(0L) : "memory");
            break;
        }
        case 'r':
            for (int step = 0; step < STEPS; step++) {
                *(volatile char *)map = 1;
                madvise(map, PAGE, MADV_DONTNEED);
            }
            break;
        default:
            return 2;
        }
    }
    return 0;
}
