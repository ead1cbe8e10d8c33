/* Threads write seeded data, change their mappings in every way, and fork. Each page is checked
   against a record of what it must hold, which is static and so never paged.
   Usage: paged_churn SEED MIB_A_THREAD THREADS STEPS [incompressible] */

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, WORDS = PAGE / 8, MOST_PAGES = 1 << 18, MOST_THREADS = 8, COUNTERS = 64 };
enum { OPEN = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, APART = 1 << 16 };

typedef struct {
    uint64_t random;
    char *base;
    long bumps;
    /* What each page is made from; 0 is zeros. */
    uint32_t tags[MOST_PAGES];
} Region;

typedef struct {
    size_t first, count;
} Run;

static Region regions[MOST_THREADS];
static size_t pages;
static long steps;
static int is_incompressible;
/* All threads add to these, so a write that an eviction loses shows in their sum. */
static char *counters;

#define REQUIRE(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static void fail(const char *what, int line)
{
    fprintf(stderr, "line %d: %s (%s)\n", line, what, strerror(errno));
    _exit(1);
}

static uint64_t next(uint64_t *state)
{
    uint64_t it = *state += 0x9e3779b97f4a7c15;
    it = (it ^ it >> 30) * 0xbf58476d1ce4e5b9;
    return it ^ it >> 27;
}

static size_t below(Region *it, size_t end) { return (next(&it->random) >> 8) % end; }
static char *address(Region *it, size_t page) { return it->base + page * PAGE; }

/* A tag's low bits choose noise, one byte, counters or a repeated word. */
static void generate(uint32_t tag, uint64_t *words)
{
    uint64_t state = tag, first = next(&state);
    if (tag % 4 == 0 || tag % 4 == 1) {
        memset(words, 0, PAGE);
        if (tag % 4 == 1)
            ((char *)words)[first % PAGE] = 1;
        else if (tag)
            for (int at = 0; at < WORDS; at++)
                words[at] = next(&state);
        return;
    }
    for (int at = 0; at < WORDS; at++)
        words[at] = first + (tag % 4 == 2 ? at : 0);
}

static void fill(Region *it, Run run)
{
    uint32_t kind = is_incompressible ? 0 : below(it, 6);
    for (size_t page = run.first; page < run.first + run.count; page++) {
        uint32_t own = kind == 5 ? below(it, 5) : kind;
        it->tags[page] = own == 4 ? 0 : (1 + below(it, 1 << 29)) * 4 + own;
        generate(it->tags[page], (uint64_t *)address(it, page));
    }
}

static void compare(Region *it, size_t page, const void *found)
{
    uint64_t expected[WORDS];
    generate(it->tags[page], expected);
    if (memcmp(expected, found, PAGE)) {
        fprintf(stderr, "page %zu at %p is wrong\n", page, (void *)address(it, page));
        _exit(1);
    }
}

static void check(Region *it, Run run)
{
    int is_downwards = below(it, 2);
    for (size_t done = 0; done < run.count; done++) {
        size_t page = run.first + (is_downwards ? run.count - 1 - done : done);
        compare(it, page, address(it, page));
    }
}

static void zeroed(Region *it, Run run) { memset(it->tags + run.first, 0, run.count * sizeof(uint32_t)); }

static Run pick(Region *it)
{
    size_t longest = below(it, 16) ? 40 : pages / 3, count = 1 + below(it, longest);
    return (Run){below(it, pages - count + 1), count};
}

static void through_the_kernel(Region *it, Run from)
{
    int file = memfd_create("copy", 0);
    ssize_t len = from.count * PAGE;
    size_t to = below(it, pages - from.count + 1);
    REQUIRE(pwrite(file, address(it, from.first), len, 0) == len);
    REQUIRE(pread(file, address(it, to), len, 0) == len);
    memmove(it->tags + to, it->tags + from.first, from.count * sizeof(uint32_t));
    close(file);
}

/* In halves where the run spans several of the kernel's mappings. An older kernel unmaps the
   target before it finds that out, so regions lie where the kernel puts nothing by itself. */
static void move(char *from, size_t len, char *to)
{
    if (mremap(from, len, len, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, to) == to)
        return;
    REQUIRE(errno == EFAULT && len > PAGE);
    size_t half = len / PAGE / 2 * PAGE;
    move(from, half, to);
    move(from + half, len - half, to + half);
}

static void move_within(Region *it, Run from)
{
    Run to = {below(it, pages - from.count + 1), from.count};
    if (below(it, 2) && to.first >= 16)
        to.first -= (to.first - from.first) % 16;
    if (to.first < from.first + from.count && from.first < to.first + to.count)
        return;
    move(address(it, from.first), from.count * PAGE, address(it, to.first));
    memcpy(it->tags + to.first, it->tags + from.first, from.count * sizeof(uint32_t));
    zeroed(it, from);
}

static void grow_and_shrink(Region *it, Run run)
{
    size_t len = run.count * PAGE, kept = 1 + below(it, run.count);
    char *copy = mmap(NULL, len, OPEN, PRIVATE, -1, 0);
    REQUIRE(copy != MAP_FAILED);
    memcpy(copy, address(it, run.first), len);
    check(it, pick(it));
    REQUIRE(mremap(copy, len, kept * PAGE, 0) == copy);
    REQUIRE((copy = mremap(copy, kept * PAGE, 3 * len, MREMAP_MAYMOVE)) != MAP_FAILED);
    for (size_t page = 0; page < kept; page++)
        compare(it, run.first + page, copy + page * PAGE);
    static const char zeros[PAGE];
    for (size_t page = kept; page < run.count + 1; page++)
        REQUIRE(!memcmp(copy + page * PAGE, zeros, PAGE));
    REQUIRE(!munmap(copy, 3 * len));
}

static void step(Region *it)
{
    Run run = pick(it);
    char *start = address(it, run.first);
    size_t len = run.count * PAGE;
    atomic_fetch_add((atomic_long *)(counters + below(it, COUNTERS) * APART), 1);
    it->bumps++;
    switch (below(it, 12)) {
    case 0:
        REQUIRE(!madvise(start, len, MADV_DONTNEED));
        zeroed(it, run);
        break;
    case 1:
        REQUIRE(mmap(start, len, OPEN, PRIVATE | MAP_FIXED, -1, 0) == start);
        zeroed(it, run);
        break;
    case 2:
        REQUIRE(!mprotect(start, len, below(it, 2) ? PROT_READ : PROT_NONE));
        check(it, (Run){0, run.first < 600 ? run.first : 600});
        REQUIRE(!mprotect(start, len, OPEN));
        break;
    case 3:
        through_the_kernel(it, run);
        break;
    case 4:
        move_within(it, run);
        break;
    case 5:
        grow_and_shrink(it, run);
        break;
    case 6 ... 8:
        fill(it, run);
        break;
    default:
        check(it, run);
    }
}

/* Parent and child both go on changing what they shared. */
static pid_t fork_and_diverge(Region *it)
{
    Run wiped = pick(it);
    REQUIRE(!madvise(address(it, wiped.first), wiped.count * PAGE, MADV_WIPEONFORK));
    pid_t child = fork();
    REQUIRE(child >= 0);
    REQUIRE(!madvise(address(it, wiped.first), wiped.count * PAGE, MADV_KEEPONFORK));
    if (child)
        return child;
    zeroed(it, wiped);
    it->random ^= 0x5555;
    for (long left = steps / 4; left > 0; left--)
        step(it);
    check(it, (Run){0, pages});
    _exit(0);
}

static void *work(void *argument)
{
    Region *it = argument;
    it->base = (char *)((8L << 40) + ((it - regions) << 32) + below(it, 600) * PAGE);
    REQUIRE(mmap(it->base, pages * PAGE, OPEN, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0) == it->base);
    for (size_t first = 0; first < pages; first += 256)
        fill(it, (Run){first, 256});
    pid_t child = 0;
    for (long done = 0; done < steps; done++) {
        if (done == steps / 2)
            child = fork_and_diverge(it);
        step(it);
    }
    check(it, (Run){0, pages});
    int status;
    REQUIRE(!child || (waitpid(child, &status, 0) == child && status == 0));
    return NULL;
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 5);
    int count = atoi(argv[3]);
    pages = atol(argv[2]) * 256, steps = atol(argv[4]), is_incompressible = argc > 5;
    REQUIRE(count <= MOST_THREADS && pages <= MOST_PAGES);
    REQUIRE((counters = mmap(NULL, COUNTERS * APART, OPEN, PRIVATE, -1, 0)) != MAP_FAILED);
    pthread_t threads[MOST_THREADS];
    for (int index = 0; index < count; index++) {
        regions[index].random = (uint64_t)atol(argv[1]) << 32 | index;
        REQUIRE(!pthread_create(&threads[index], NULL, work, &regions[index]));
    }
    long lost = 0;
    for (int index = 0; index < count; index++) {
        pthread_join(threads[index], NULL);
        lost += regions[index].bumps;
    }
    for (int index = 0; index < COUNTERS; index++)
        lost -= *(long *)(counters + index * APART);
    REQUIRE(lost == 0);
    puts("intact");
}
