/* Prints the nanoseconds that mapping calls take among many live mappings, none of them touched.
   It makes each call in two ways, in turns: straight to the kernel, and through libc, where pagelab
   sees it. Each way has mappings of its own. Usage: calls LIVE HOLE_PAGES */

#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

enum { PAGE = 4096, SIZE = 2 * PAGE, BATCH = 200, BATCHES = 201, MOST_LIVE = 100000 };
enum { RW = PROT_READ | PROT_WRITE, FLAGS = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };
enum { KERNEL, LIBC };

static int way;
static long live[2][MOST_LIVE], holes[MOST_LIVE];

static long call(long number, long address, long length, long third, long flags)
{
    long result;
    if (way == KERNEL) {
        register long r10 __asm__("r10") = flags, r8 __asm__("r8") = -1, r9 __asm__("r9") = 0;
        __asm__ volatile("syscall"
                         : "=a"(result)
                         : "a"(number), "D"(address), "S"(length), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                         : "rcx", "r11", "memory");
    } else {
        void *start = (void *)address;
        result = number == SYS_mmap       ? (long)mmap(start, length, third, flags, -1, 0)
                 : number == SYS_munmap   ? munmap(start, length)
                 : number == SYS_mprotect ? mprotect(start, length, third)
                                          : madvise(start, length, third);
    }
    if (result < 0) {
        fprintf(stderr, "system call %ld failed\n", number);
        exit(1);
    }
    return result;
}

/* With holes of one page none fits, so the search is the longest. */
static void map_and_unmap(long unused)
{
    (void)unused;
    call(SYS_munmap, call(SYS_mmap, 0, SIZE, RW, FLAGS), SIZE, 0, 0);
}

static void replace(long mapping)
{
    call(SYS_munmap, mapping, SIZE, 0, 0);
    call(SYS_mmap, mapping, SIZE, RW, FLAGS | MAP_FIXED);
}

static void protect(long mapping)
{
    call(SYS_mprotect, mapping, SIZE, PROT_READ, 0);
    call(SYS_mprotect, mapping, SIZE, RW, 0);
}

static void discard(long mapping)
{
    call(SYS_madvise, mapping, SIZE, MADV_DONTNEED, 0);
    call(SYS_madvise, mapping, SIZE, MADV_DONTNEED, 0);
}

static int by_value(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static double median(double *values)
{
    qsort(values, BATCHES, sizeof *values, by_value);
    return values[BATCHES / 2];
}

/* Each action makes two calls. */
static double time_batch(void (*action)(long), size_t count)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int index = 0; index < BATCH; index++)
        action(live[way][rand() % count]);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / (2 * BATCH);
}

int main(int argc, char **argv)
{
    size_t count = argc == 3 ? strtoul(argv[1], NULL, 0) : 0;
    if (count == 0 || count > MOST_LIVE)
        return 2;
    long hole = atol(argv[2]) * PAGE;
    /* Most real programs have a handler, and the pools must allow for it. */
    signal(SIGUSR1, exit);
    /* A hole after each keeps them from merging. */
    for (way = KERNEL; way <= LIBC; way++) {
        for (size_t index = 0; index < count; index++) {
            live[way][index] = call(SYS_mmap, 0, SIZE, RW, FLAGS);
            holes[index] = call(SYS_mmap, 0, hole, RW, FLAGS);
        }
        for (size_t index = 0; index < count; index++)
            call(SYS_munmap, holes[index], hole, 0, 0);
    }
    void (*actions[])(long) = {map_and_unmap, replace, protect, discard};
    for (int index = 0; index < 4; index++) {
        double native[BATCHES], added[BATCHES];
        for (int batch = 0; batch < BATCHES; batch++) {
            way = KERNEL;
            native[batch] = time_batch(actions[index], count);
            way = LIBC;
            added[batch] = time_batch(actions[index], count) - native[batch];
        }
        printf("%.0f %.0f\n", median(native), median(added));
    }
    return 0;
}
