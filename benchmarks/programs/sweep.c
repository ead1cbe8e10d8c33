/* Writes a zero to every page of a mapping, and then to some pages at random. Prints the seconds
   that each took by its own clock. Usage: sweep MIB [RANDOM_TOUCHES] */

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { PAGE = 4096 };

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    size_t size = strtoul(argv[1], NULL, 10) << 20;
    volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        perror("mmap");
        return 1;
    }
    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    double start = now();
    for (size_t at = 0; at < size; at += PAGE)
        memory[at] = 0;
    double swept = now();
    unsigned long state = 1;
    for (long left = argc > 2 ? atol(argv[2]) : 0; left > 0; left--) {
        state = state * 6364136223846793005 + 1442695040888963407;
        memory[(state >> 20) % size] = 0;
    }
    printf("%.6f %.6f\n", swept - start, now() - swept);
}
