/* Plays seeded random mapping calls from several threads and checks every page against a model.
   What it prints does not depend on addresses, so it must equal a native run's output.
   Usage: mapping_calls SEED THREADS STEPS CHECK_FAULTS */

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096, MOST_PAGES = 1400, REGIONS = 6, MOST_THREADS = 8 };
enum { RW = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

typedef struct {
    uint8_t value, prot;
    uint8_t never_opened; /* may be accessible in a huge page */
    uint8_t shared;
} Page;

typedef struct {
    uint8_t *start;
    size_t count;
    Page pages[MOST_PAGES];
} Region;

typedef struct {
    unsigned random;
    unsigned long checked_pages, calls;
    Region regions[REGIONS];
} Player;

static int steps, check_faults;
static __thread sigjmp_buf on_fault;
static __thread int step;

#define REQUIRE(condition)                                                                  \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "step %d, line %d: %s (errno %d)\n", step, __LINE__, #condition, errno); \
            _exit(1);                                                                       \
        }                                                                                   \
    } while (0)

static void fault(int number)
{
    siglongjmp(on_fault, number);
}

static int faults(volatile uint8_t *address, int write)
{
    if (sigsetjmp(on_fault, 0))
        return 1;
    uint8_t value = *address;
    if (write)
        *address = value;
    return 0;
}

static size_t below(Player *player, size_t limit)
{
    return rand_r(&player->random) % limit;
}

static size_t some_pages(Player *player)
{
    return 1 + below(player, below(player, 2) ? 40 : MOST_PAGES);
}

static void check(Player *player, Region *region)
{
    for (size_t index = 0; index < region->count; index++) {
        Page page = region->pages[index];
        uint8_t *address = region->start + index * PAGE;
        if (page.prot & PROT_READ)
            REQUIRE(address[0] == page.value && address[PAGE - 1] == page.value);
        /* Faults are slow; a wrong protection would show at the ends of a run of equal pages. */
        int is_edge = index == 0 || index + 1 == region->count ||
                      page.prot != region->pages[index - 1].prot || page.prot != region->pages[index + 1].prot;
        if (is_edge && page.prot == RW)
            REQUIRE(!faults(address, 1));
        else if (is_edge && check_faults && !page.never_opened)
            REQUIRE(faults(address, page.prot == PROT_READ));
        player->checked_pages++;
    }
}

static void set_pages(Page *pages, size_t count, Page page)
{
    while (count--)
        *pages++ = page;
}

static int is_uniform(Region *region)
{
    for (size_t index = 0; index < region->count; index++)
        if (region->pages[index].shared || region->pages[index].prot != region->pages[0].prot)
            return 0;
    return 1;
}

static void resize(Player *player, Region *region)
{
    size_t count = some_pages(player);
    if (!is_uniform(region))
        return;
    uint8_t *moved = mremap(region->start, region->count * PAGE, count * PAGE, MREMAP_MAYMOVE);
    /* The kernel refuses a range that it keeps in several pieces. */
    if (moved == MAP_FAILED && errno == EFAULT) {
        moved = mmap(NULL, count * PAGE, RW, ANONYMOUS, -1, 0);
        REQUIRE(moved != MAP_FAILED && mprotect(region->start, region->count * PAGE, PROT_READ) == 0);
        memcpy(moved, region->start, (count < region->count ? count : region->count) * PAGE);
        REQUIRE(mprotect(moved, count * PAGE, region->pages[0].prot) == 0);
        REQUIRE(munmap(region->start, region->count * PAGE) == 0);
    }
    REQUIRE(moved != MAP_FAILED);
    if (count > region->count) {
        Page last = region->pages[region->count - 1];
        set_pages(region->pages + region->count, count - region->count, (Page){0, last.prot, last.never_opened, 0});
    }
    region->start = moved;
    region->count = count;
}

static void change_part(Player *player, Region *region)
{
    static const int protections[] = {RW, RW, RW, PROT_READ, PROT_NONE};
    size_t first = below(player, 3) ? below(player, region->count) : 0;
    size_t count = below(player, 3) ? 1 + below(player, region->count - first) : region->count - first;
    uint8_t *start = region->start + first * PAGE;
    Page *pages = region->pages + first;
    int prot = protections[below(player, 5)], value = 1 + below(player, 255);
    switch (below(player, 12)) {
    case 0:
    case 1:
        REQUIRE(mprotect(start, count * PAGE, prot) == 0);
        for (size_t index = 0; index < count; index++)
            pages[index] = (Page){pages[index].value, prot, 0, pages[index].shared};
        break;
    case 2:
        REQUIRE(syscall(SYS_madvise, start, count * PAGE, MADV_DONTNEED) == 0);
        for (size_t index = 0; index < count; index++)
            pages[index].value *= pages[index].shared;
        break;
    case 3:
        REQUIRE(mmap(start, count * PAGE, prot, ANONYMOUS | MAP_FIXED, -1, 0) == start);
        set_pages(pages, count, (Page){0, prot, 0, 0});
        break;
    case 4:
        /* On hugetlb, other threads rule this out; a test of its own covers that. */
        if (below(player, 4) == 0 && !getenv("NO_SHARED")) {
            REQUIRE(mmap(start, count * PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start);
            set_pages(pages, count, (Page){0, RW, 0, 1});
        }
        break;
    case 5:
        REQUIRE(mmap(start, PAGE, RW, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == MAP_FAILED && errno == EEXIST);
        REQUIRE(munmap(start + 1, PAGE) == -1 && errno == EINVAL);
        REQUIRE(madvise(start, PAGE, 12345) == -1 && errno == EINVAL);
        REQUIRE(mremap(start, PAGE, 0, MREMAP_MAYMOVE) == MAP_FAILED && errno == EINVAL);
        break;
    case 6:
        REQUIRE(munmap(start, (region->count - first) * PAGE) == 0);
        region->count = first;
        break;
    case 7:
        REQUIRE(munmap(region->start, count * PAGE) == 0);
        region->start += count * PAGE;
        region->count -= count;
        memmove(region->pages, region->pages + count, region->count * sizeof(Page));
        break;
    default:
        for (size_t index = 0; index < count; index++)
            if (pages[index].prot == RW)
                start[index * PAGE] = start[index * PAGE + PAGE - 1] = pages[index].value = value;
    }
}

static void *play(void *argument)
{
    Player *player = argument;
    for (step = 0; step < steps; step++, player->calls++) {
        Region *region = &player->regions[below(player, REGIONS)];
        check(player, region);
        if (region->count == 0) {
            int prot = below(player, 4) ? RW : PROT_NONE;
            region->count = some_pages(player);
            region->start = mmap(NULL, region->count * PAGE, prot, ANONYMOUS, -1, 0);
            REQUIRE(region->start != MAP_FAILED);
            set_pages(region->pages, region->count, (Page){0, prot, prot == PROT_NONE, 0});
        } else if (below(player, 5) == 0) {
            resize(player, region);
        } else {
            change_part(player, region);
        }
        check(player, region);
    }
    return NULL;
}

/* Runs before malloc has a heap, and leaves the break where it was. */
static void play_with_the_break(Player *player)
{
    uint8_t *base = sbrk(0);
    size_t size = 0;
    for (step = 0; step < 60; step++) {
        size_t wanted = step == 59 ? 0 : some_pages(player) * PAGE;
        REQUIRE(sbrk(wanted - size) == base + size);
        for (size_t offset = 0; offset < wanted; offset += PAGE) {
            REQUIRE(base[offset] == (offset < size));
            base[offset] = 1;
        }
        size = wanted;
    }
}

int main(int argc, char **argv)
{
    static Player players[MOST_THREADS];
    pthread_t threads[MOST_THREADS];
    REQUIRE(argc == 5);
    int thread_count = atoi(argv[2]);
    steps = atoi(argv[3]);
    check_faults = atoi(argv[4]);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = fault, .sa_flags = SA_NODEFER}, NULL);
    for (int index = 0; index < thread_count; index++)
        players[index].random = atoi(argv[1]) * MOST_THREADS + index;
    play_with_the_break(&players[0]);
    for (int index = 1; index < thread_count; index++)
        REQUIRE(pthread_create(&threads[index], NULL, play, &players[index]) == 0);
    play(&players[0]);
    for (int index = 0; index < thread_count; index++) {
        REQUIRE(index == 0 || pthread_join(threads[index], NULL) == 0);
        printf("%lu calls, %lu pages checked\n", players[index].calls, players[index].checked_pages);
    }
    return 0;
}
