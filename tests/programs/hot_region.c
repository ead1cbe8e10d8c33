/* A heap that is touched once, with a hot part in its middle.
   Usage: hot_region WAY HEAP_MIB HOT_MIB MILLIONS_OF_STEPS; `allocate_hot` lists the ways. */

#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MIB = 1 << 20, PIECE = 256, COLD_PIECE = 1024 };

static char static_table[16 * MIB];
static const char *way;
static size_t heap_bytes, hot_bytes, steps;
static void *volatile kept;

static int is(const char *name)
{
    return !strcmp(way, name);
}

static void fill_cold(size_t bytes)
{
    size_t piece = is("small") || is("mixed") || is("thread") ? COLD_PIECE : bytes;
    for (size_t done = 0; done < bytes; done += piece) {
        char *cold = kept = malloc(piece); /* cold */
        for (size_t at = 0; at < piece; at += 4096)
            ((volatile char *)cold)[at] = 1;
    }
}

static __attribute__((noinline)) void *checked_malloc(size_t bytes)
{
    void *block = malloc(bytes);
    if (!block)
        abort();
    return block;
}

static char *allocate_hot(size_t bytes)
{
    void *block = NULL;
    if (is("large") || is("small") || is("thread") || is("fork"))
        block = malloc(bytes); /* large small thread fork */
    if (is("mixed")) {
        kept = checked_malloc(bytes); /* cold too */
        block = checked_malloc(bytes); /* mixed */
    }
    if (is("reused")) {
        free(kept = malloc(bytes)); /* freed */
        block = calloc(bytes / 8, 8); /* reused */
    }
    if (is("realloc"))
        block = realloc(kept = malloc(MIB), bytes); /* realloc */
    if (is("aligned") && posix_memalign(&block, 64, bytes)) /* aligned */
        abort();
    if (is("mmap"))
        block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); /* mmap */
    return is("static") ? static_table : block;
}

/* Misses less than the hot memory, but each of its misses is a fault. */
static void churn(void)
{
    for (int round = 0; round < 30; round++) {
        char *scratch = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (size_t at = 0; at < 2 * MIB; at += 4096)
            ((volatile char *)scratch)[at] = 1;
        munmap(scratch, 2 * MIB);
    }
}

/* Links the pieces into one random cycle, and follows it. */
static void *work(void *unused)
{
    size_t count = hot_bytes / PIECE;
    void ***pieces = malloc(count * sizeof *pieces);
    fill_cold((heap_bytes - hot_bytes) / 2);
    char *whole = is("small") || is("mixed") || is("thread") ? NULL : allocate_hot(hot_bytes);
    for (size_t index = 0; index < count; index++) {
        pieces[index] = (void **)(whole ? whole + index * PIECE : allocate_hot(PIECE - 16));
        *pieces[index] = pieces[index];
    }
    fill_cold((heap_bytes - hot_bytes) / 2);
    uint64_t state = 1;
    for (size_t index = count - 1; index > 0; index--) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        void **other = pieces[(state >> 33) % index], *next = *other;
        *other = *pieces[index];
        *pieces[index] = next;
    }
    if (is("fork") && fork()) {
        wait(NULL);
        return unused;
    }
    void **at = pieces[0];
    for (size_t step = 0; step < steps; step++)
        at = *at;
    kept = at;
    fprintf(stderr, "hot from %p to %p\n", (void *)pieces[0], (void *)pieces[count - 1]);
    return unused;
}

int main(int count, char **arguments)
{
    if (count != 5)
        return 2;
    way = arguments[1];
    heap_bytes = atol(arguments[2]) * MIB;
    hot_bytes = atol(arguments[3]) * MIB;
    steps = atof(arguments[4]) * 1e6;
    pthread_t thread;
    if (is("churn")) {
        churn();
        way = "small";
    }
    if (is("compute"))
        for (uintptr_t step = 0, state = 1; step < steps; step++)
            kept = (void *)(state = state * state + step);
    else if (is("thread"))
        return pthread_create(&thread, NULL, work, NULL) || pthread_join(thread, NULL);
    else
        work(NULL);
    return 0;
}
