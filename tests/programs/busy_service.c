/* Follows pointers through a hot part of its heap until it is killed, and keeps a count of the steps
   in the file `count`. It prints the heap's address and the hot part's once it is ready.
   Usage: busy_service WAY HEAP_MIB HOT_MIB; `allocate` and `main` list the ways.
   SIGUSR1 makes it fork a child that waits, SIGUSR2 makes it free the heap's last quarter,
   and SIGURG all but its first eighth. */

#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20, HUGE = 2 * MIB, PIECE = 256, BATCH = 20000 };

static const char *way;
static char *heap;
static size_t heap_bytes;

static int is(const char *name)
{
    return !strcmp(way, name);
}

static void allocate(void)
{
    const int sharing = is("shared") || is("crowded") || is("unaligned") ? MAP_SHARED : MAP_PRIVATE;
    char *room = mmap(NULL, heap_bytes + 2 * HUGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    heap = mmap((void *)(((uintptr_t)room + 2 * HUGE - 1) / HUGE * HUGE - is("unaligned") * PAGE),
                heap_bytes,
                PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    /* Whatever the system's mode, the heap starts on small pages. */
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    const size_t step = is("sparse") ? 16 * PAGE : PAGE;
    for (size_t at = 0; at < heap_bytes; at += step)
        if (!is("holes") || at / PAGE % 4)
            ((volatile char *)heap)[at + PAGE - 1] = !is("zeros");
    prctl(PR_SET_THP_DISABLE, is("disabled"), 0, 0, 0);
    if (is("half") && madvise(heap, heap_bytes / 2, 25 /* MADV_COLLAPSE */))
        abort();
    if (is("nohuge"))
        madvise(heap, heap_bytes, MADV_NOHUGEPAGE);
    if (is("locked") && mlock(heap, heap_bytes))
        abort();
}

static void fork_child(int signal_number)
{
    if (fork())
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (size_t at = 0; !signal_number && at < heap_bytes; at += PAGE)
        (void)((volatile char *)heap)[at];
    for (;;)
        pause();
}

static void free_some(int signal_number)
{
    const size_t kept = signal_number == SIGUSR2 ? heap_bytes / 4 * 3 : heap_bytes / 8;
    madvise(heap + kept, heap_bytes - kept, MADV_DONTNEED);
}

/* Links the pieces into one random cycle. */
static void **link_pieces(char *hot, size_t count)
{
    uint64_t state = 1;
    for (size_t index = 0; index < count; index++)
        *(void **)(hot + index * PIECE) = hot + index * PIECE;
    for (size_t index = count - 1; index > 0; index--) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        void **one = (void **)(hot + index * PIECE);
        void **other = (void **)(hot + (state >> 33) % index * PIECE), *next = *other;
        *other = *one;
        *one = next;
    }
    return (void **)hot;
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    way = arguments[1];
    heap_bytes = (size_t)atol(arguments[2]) * MIB;
    const size_t hot_bytes = (size_t)atol(arguments[3]) * MIB;
    allocate();
    char *hot = heap + (heap_bytes - hot_bytes) / 8 * 5 / HUGE * HUGE;
    static void *nowhere = &nowhere;
    void *volatile *at = hot_bytes ? link_pieces(hot, hot_bytes / PIECE) : &nowhere;
    if (is("crowded") || is("forked"))
        fork_child(0);
    signal(SIGUSR1, fork_child);
    signal(SIGUSR2, free_some);
    signal(SIGURG, free_some);
    for (unsigned long steps = 0;; steps += BATCH) {
        FILE *file = fopen("count.new", "w");
        if (!file || fprintf(file, "%lu\n", steps) < 0 || fclose(file) || rename("count.new", "count"))
            return 1;
        if (!steps) {
            printf("%p %p\n", (void *)heap, (void *)hot);
            fflush(stdout);
        }
        for (int step = 0; step < BATCH * (hot_bytes ? 1 : 50); step++)
            at = *at;
        if (!hot_bytes)
            usleep(2000);
    }
}
