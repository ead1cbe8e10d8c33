/* Plays seeded random calls, valid or not, at fixed places in an arena for each thread, and prints
   each result and what the pages then hold or how they fault. Nothing is checked here: the output
   under pagelab must equal the kernel's.
   Usage: differential SEED THREADS STEPS exact|lenient [shared|unforked|whole|file]
   `lenient` does not probe memory that is free or was never opened. One thread alone also asks
   the kernel what is locked, bound to a node or left out of core dumps. With the last argument, the arena
   and most mappings in it are shared memory or read-only files. Shared hugetlb pages can be divided
   only before a fork, so `unforked` is `shared` without forks, and `whole` keeps to whole 2 MiB.
   Neither moves or grows a mapping. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, FRAME = 512, PAGES = 4096, MOST_THREADS = 8, LOG_BYTES = 1 << 20, POPULATE_WRITE = 23 };
enum { RW = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

/* This only steers the play; it predicts nothing. */
typedef struct {
    unsigned piece; /* equal within what the kernel certainly keeps as one mapping; 0 if free */
    uint8_t prot, never_opened, wiped, locked;
} Page;

typedef struct {
    unsigned random, pieces;
    uint8_t *arena;
    int memfd, disk_file;
    Page pages[PAGES];
    char log[LOG_BYTES];
    size_t logged;
} Player;

typedef struct {
    size_t first, count;
} Range;

static enum { EXACT, LENIENT } mode;
static enum { PRIVATE, SHARED, UNFORKED, WHOLE, FILES } memory;
static int is_alone, steps, file, moves_many_mappings;
static Player players[MOST_THREADS];
static pthread_barrier_t all_started;
static __thread sigjmp_buf on_fault;

#define LOG(...) (player->logged += snprintf(player->log + player->logged, 200, __VA_ARGS__))
#define EACH(page, range) \
    for (Page *page = player->pages + (range).first; page < player->pages + (range).first + (range).count; page++)

static void fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    siglongjmp(on_fault, number * 1000 + info->si_code);
}

/* The byte, or the signal and its code. A `value` of -1 writes back what is there. */
static int touch(volatile uint8_t *address, int writes, int value)
{
    int signal = sigsetjmp(on_fault, 0);
    if (signal)
        return signal;
    if (writes)
        *address = value < 0 ? *address : value;
    return *address;
}

static size_t below(Player *player, size_t limit)
{
    return rand_r(&player->random) % limit;
}

static Range some_range(Player *player)
{
    static const size_t longest[] = {4, 40, 600, 1800};
    size_t first = below(player, PAGES), count = 1 + below(player, longest[below(player, 4)]);
    if (memory == WHOLE)
        first -= first % FRAME, count += FRAME - 1 - (count - 1) % FRAME;
    return (Range){first, count < PAGES - first ? count : PAGES - first};
}

static unsigned probe(Player *player, size_t index)
{
    Page page = player->pages[index % PAGES];
    uint8_t *address = player->arena + index % PAGES * PAGE;
    int may_differ = !page.piece || page.never_opened;
    if (mode != EXACT && may_differ)
        return 1;
    /* Writing would fill every page, and leave no untouched ones to go wrong. */
    int writes = page.prot != RW;
    return touch(address, 0, 0) * 100000u + touch(address + PAGE - 1, writes, -1);
}

static unsigned sweep(Player *player)
{
    unsigned digest = 0;
    for (size_t index = 0; index < PAGES; index++)
        digest = digest * 31 + probe(player, index);
    return digest;
}

static int report(Player *player, const char *call, Range range, int argument, int failed)
{
    LOG("%s %zu+%zu %d: errno %d;", call, range.first, range.count, argument, failed ? errno : 0);
    return !failed;
}

static void start_new_pieces(Player *player, Range range)
{
    unsigned previous = 0;
    EACH(page, range) {
        player->pieces += page->piece != previous;
        previous = page->piece;
        page->piece = previous ? player->pieces : 0;
    }
}

/* Mostly at the offset that lets huge pages show it. The files end before the arena does. */
static void *map_object(Player *player, Range range, int prot, int flags)
{
    uint8_t *start = player->arena + range.first * PAGE;
    size_t size = range.count * PAGE, kind = below(player, 6);
    off_t offset = (below(player, 4) ? range.first : below(player, PAGES)) * PAGE;
    if (memory == FILES || kind == 0) {
        int sharing = below(player, 2) ? MAP_SHARED : MAP_PRIVATE;
        int opened = kind < 4 ? player->disk_file : player->memfd;
        return mmap(start, size, prot, flags | sharing, opened, offset);
    }
    if (kind < 3)
        return mmap(start, size, prot, flags | MAP_SHARED, player->memfd, offset);
    if (kind < 5 || prot != RW || memory == UNFORKED)
        return mmap(start, size, prot, flags | MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int segment = shmget(IPC_PRIVATE, size, 0600);
    void *mapped = shmat(segment, start, flags == MAP_FIXED ? SHM_REMAP : 0);
    int error = errno;
    shmctl(segment, IPC_RMID, NULL);
    errno = error;
    return mapped;
}

static void map(Player *player, Range range, int prot)
{
    static const int kinds[] = {MAP_SHARED | MAP_ANONYMOUS, MAP_PRIVATE};
    size_t kind = below(player, 16);
    int flags = (kind < 2 ? kinds[kind] : ANONYMOUS) | (below(player, 6) ? MAP_FIXED : MAP_FIXED_NOREPLACE);
    void *start = player->arena + range.first * PAGE;
    void *mapped = memory != PRIVATE && kind > 4
                       ? map_object(player, range, prot, flags & ~ANONYMOUS)
                       : mmap(start, range.count * PAGE, prot, flags, kind == 1 ? file : -1, 0);
    if (!report(player, "mmap", range, flags << 4 | prot, mapped != start))
        return;
    int was_free = 1;
    EACH(page, range) was_free &= !page->piece;
    player->pieces++;
    EACH(page, range) *page = (Page){player->pieces, prot, was_free && prot == PROT_NONE, 0, 0};
}

static void protect(Player *player, Range range, int prot)
{
    report(player, "mprotect", range, prot, mprotect(player->arena + range.first * PAGE, range.count * PAGE, prot));
    start_new_pieces(player, range);
    EACH(page, range) {
        if (!page->piece)
            break;
        page->prot = prot;
        page->never_opened = 0;
    }
}

static void advise(Player *player, Range range)
{
    static const int choices[] = {MADV_DONTNEED, MADV_DONTNEED, MADV_DONTNEED,   MADV_WILLNEED,   MADV_HUGEPAGE,
                                  MADV_DONTFORK, MADV_DOFORK,   MADV_WIPEONFORK, MADV_KEEPONFORK, MADV_DONTDUMP,
                                  MADV_DODUMP,   12345,         POPULATE_WRITE};
    int advice = choices[below(player, mode == EXACT ? 13 : 12)];
    if (memory != PRIVATE && !below(player, 8))
        advice = MADV_REMOVE;
    report(player, "madvise", range, advice, madvise(player->arena + range.first * PAGE, range.count * PAGE, advice));
    if (advice != MADV_DONTNEED)
        start_new_pieces(player, range);
    EACH(page, range) page->wiped |= advice == MADV_WIPEONFORK;
}

/* On what is all writable: elsewhere, kernels differ in how much of it they do. */
static void lock_or_bind(Player *player, Range range)
{
    EACH(page, range) {
        if (!page->piece || page->prot != RW)
            return;
    }
    uint8_t *start = player->arena + range.first * PAGE;
    unsigned long nodes = 1;
    size_t way = below(player, 4), size = range.count * PAGE;
    if (way == 3) {
        report(player, "mbind", range, 0, syscall(SYS_mbind, start, size, MPOL_PREFERRED, &nodes, 2, 0));
    } else if (report(player, "lock", range, way, way ? mlock(start + 1, size - 1) : munlock(start, size))) {
        EACH(page, range) page->locked = way != 0;
    }
    start_new_pieces(player, range);
}

static unsigned sweep_marks(Player *player)
{
    static char text[4 << 20];
    int smaps = open("/proc/self/smaps", O_RDONLY);
    size_t size = 0;
    for (ssize_t count; (count = read(smaps, text + size, sizeof text - 1 - size)) > 0;)
        size += count;
    close(smaps);
    text[size] = 0;
    uint8_t marks[PAGES] = {0};
    uintptr_t arena = (uintptr_t)player->arena, start = 0, end = 0;
    for (char *rest, *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (line[0] < 'A' || line[0] > 'Z') {
            start = strtoul(line, &line, 16);
            end = strtoul(line + 1, NULL, 16);
        } else if (!strncmp(line, "VmFlags", 7)) {
            int flags = (strstr(line, " dd") ? 1 : 0) | (strstr(line, " lo") ? 2 : 0) | (strstr(line, " ht") ? 4 : 0);
            for (uintptr_t at = start < arena ? arena : start; at < end && at < arena + PAGES * PAGE; at += PAGE)
                marks[(at - arena) / PAGE] = flags;
        }
    }
    unsigned digest = 0;
    for (size_t index = 0; index < PAGES; index++) {
        /* hugetlb is never swapped, and so takes no lock. */
        int policy = 0, is_locked = marks[index] & 4 ? player->pages[index].locked : marks[index] >> 1;
        if (!player->pages[index].piece)
            continue;
        syscall(SYS_get_mempolicy, &policy, NULL, 0, player->arena + index * PAGE, MPOL_F_ADDR);
        digest = digest * 31 + (marks[index] & 1) + 2 * is_locked + 4 * policy;
    }
    return digest;
}

static void remap(Player *player, Range old)
{
    Range new = some_range(player);
    Page *source = player->pages + old.first;
    size_t way = below(player, 5), whole = 1;
    int moves = way > 1 && source->piece, flags = moves ? MREMAP_MAYMOVE | MREMAP_FIXED : 0;
    while (whole < old.count && source[whole].piece == source->piece)
        whole++;
    /* Whether neighbouring mappings have merged is up to the kernel, and decides most outcomes. */
    if (!(moves && way == 4 && moves_many_mappings))
        old.count = whole;
    if (!moves)
        new = (Range){old.first, new.count < PAGES - old.first ? new.count : PAGES - old.first};
    else if (way >= 3)
        new.count = old.count;
    if (way == 3 && moves)
        flags |= MREMAP_DONTUNMAP;
    if (moves && below(player, 2))
        new.first = new.first / 512 * 512 + old.first % 512;
    if ((memory == UNFORKED || memory == WHOLE) && (moves || new.count > old.count))
        return;
    int is_wiped = 0;
    EACH(page, old) is_wiped |= page->wiped;
    if (new.first + new.count > PAGES || is_wiped)
        return;
    uint8_t *from = player->arena + old.first * PAGE, *to = player->arena + new.first * PAGE;
    void *moved = mremap(from, old.count * PAGE, new.count * PAGE, flags, to);
    LOG("to %zu+%zu ", new.first, new.count);
    if (!report(player, "mremap", old, flags, moved != to))
        return;
    static __thread Page carried[PAGES];
    for (size_t index = 0; index < new.count; index++)
        carried[index] = source[index < old.count ? index : old.count - 1];
    if (!(flags & MREMAP_DONTUNMAP))
        memset(source, 0, old.count * sizeof(Page));
    else
        EACH(page, old) page->locked = 0;
    for (size_t index = 0; index < new.count; index++)
        if (carried[index].piece)
            player->pages[new.first + index] = carried[index];
    /* A move keeps what lies under its holes. */
    for (size_t index = 0; moves && index < new.count; index++)
        start_new_pieces(player, (Range){new.first + index, 1});
}

static void fork_and_sweep(Player *player)
{
    pid_t child = fork();
    if (child == 0)
        _exit(sweep(player) % 251);
    int status = -1;
    waitpid(child, &status, 0);
    LOG("fork: status %d;", status);
}

/* The first thread alone may move the break, and malloc is not used meanwhile. */
static void move_break(Player *player)
{
    static uint8_t *base;
    static size_t size;
    if (!base)
        base = (uint8_t *)(((uintptr_t)sbrk(0) + PAGE - 1) / PAGE * PAGE);
    size_t wanted = (1 + below(player, 1500)) * PAGE;
    int failed = brk(base + wanted);
    LOG("brk %zu: errno %d, last byte %d,", wanted / PAGE, failed ? errno : 0, touch(base + wanted - 1, 0, 0));
    LOG(" first new %d,", wanted > size ? touch(base + size, 0, 0) : 0);
    LOG(" beyond %d;", mode == EXACT ? touch(base + wanted, 0, 0) : 0);
    memset(base, 1 + below(player, 255), size = wanted);
}

static void misuse(Player *player, Range range)
{
    uint8_t *start = player->arena + range.first * PAGE;
    report(player, "munmap", range, 1, munmap(start + 1, PAGE));
    report(player, "munmap", range, 0, munmap(start, 0));
    report(player, "mprotect", range, 0, mprotect(start, 0, RW));
    report(player, "mprotect", range, 64, mprotect(start, PAGE, 64));
    report(player, "madvise", range, 1, madvise(start + 1, PAGE, MADV_DONTNEED));
    report(player, "mmap", range, 0, mmap(start, 0, RW, ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED);
    report(player, "mmap", range, 1, mmap(start, PAGE, RW, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
    report(player, "mremap", range, 0, mremap(start, PAGE, PAGE, MREMAP_FIXED, start + PAGE) == MAP_FAILED);
    if (mode == EXACT)
        report(player, "msync", range, 0, msync(start, range.count * PAGE, MS_ASYNC));
}

static void act(Player *player, Range range)
{
    static const int protections[] = {RW, RW, RW, RW, PROT_READ, PROT_NONE};
    int prot = protections[below(player, 6)], value = 1 + below(player, 255);
    if (memory == FILES && prot == RW && below(player, 4))
        prot = PROT_READ;
    size_t choice = below(player, 100);
    if (choice < 22) {
        map(player, range, prot);
    } else if (choice < 30) {
        report(player, "munmap", range, 0, munmap(player->arena + range.first * PAGE, range.count * PAGE));
        memset(player->pages + range.first, 0, range.count * sizeof(Page));
    } else if (choice < 42) {
        protect(player, range, prot);
    } else if (choice < 56) {
        advise(player, range);
    } else if (choice < 72) {
        remap(player, range);
    } else if (choice < 74 && memory != WHOLE) {
        misuse(player, range);
    } else if (choice < 75 && memory != UNFORKED) {
        fork_and_sweep(player);
    } else if (choice < 77) {
        LOG("sweep %u;", sweep(player));
    } else if (choice >= 94 && is_alone) {
        lock_or_bind(player, range);
    } else if (choice >= 92 && is_alone) {
        LOG("marks %u;", sweep_marks(player));
    } else if (choice < 80 && player == players) {
        move_break(player);
    } else {
        EACH(page, range) {
            uint8_t *address = player->arena + (page - player->pages) * PAGE;
            if (page->piece && page->prot == RW)
                touch(address, 1, value), touch(address + PAGE - 1, 1, value);
        }
    }
}

static void *play(void *argument)
{
    Player *player = argument;
    pthread_barrier_wait(&all_started);
    for (int step = 0; step < steps && player->logged < LOG_BYTES - 2000; step++) {
        Range range = some_range(player);
        act(player, range);
        size_t end = range.first + range.count;
        size_t places[] = {range.first + PAGES - 1, range.first, end - 1, end, below(player, PAGES)};
        for (int index = 0; index < 5; index++)
            LOG(" %u", probe(player, places[index]));
        LOG("\n");
    }
    return NULL;
}

/* Each page starts with its number. A file on the disk is read-only, and has no name. */
static int numbered_file(int opened, int is_read_only)
{
    for (int page = 0; page < PAGES - 700; page++)
        if (pwrite(opened, &page, sizeof page, page * PAGE) < 0)
            exit(1);
    char path[40];
    sprintf(path, "/proc/self/fd/%d", opened);
    return is_read_only ? open(path, O_RDONLY) : opened;
}

static void make_arena(Player *player)
{
    if (memory != PRIVATE) {
        player->memfd = numbered_file(memfd_create("numbered", 0), 0);
        player->disk_file = numbered_file(open(".", O_TMPFILE | O_RDWR, 0600), 1);
    }
    int prot = memory == FILES ? PROT_READ : RW;
    int flags = memory == PRIVATE ? ANONYMOUS : memory == FILES ? MAP_PRIVATE : MAP_SHARED | MAP_ANONYMOUS;
    player->arena = mmap(NULL, PAGES * PAGE, prot, flags, memory == FILES ? player->disk_file : -1, 0);
    player->pieces = 1;
    EACH(page, ((Range){0, PAGES})) *page = (Page){1, prot, 0, 0, 0};
}

int main(int argc, char **argv)
{
    static const char *memories[] = {"private", "shared", "unforked", "whole", "file"};
    if (argc != 5 && argc != 6)
        return 2;
    while (argc == 6 && strcmp(argv[5], memories[memory]))
        if (memory++ == FILES)
            return 2;
    int count = atoi(argv[2]), major = 0, minor = 0;
    is_alone = count == 1;
    steps = atoi(argv[3]);
    mode = !strcmp(argv[4], "exact") ? EXACT : LENIENT;
    struct utsname system;
    uname(&system);
    sscanf(system.release, "%d.%d", &major, &minor);
    /* The kernel gives up halfway on a range that has shared memory among other mappings. */
    moves_many_mappings = major * 100 + minor >= 617 && memory == PRIVATE;
    struct sigaction action = {.sa_sigaction = fault, .sa_flags = SA_NODEFER | SA_SIGINFO};
    file = memfd_create("file", 0);
    if (sigaction(SIGSEGV, &action, NULL) || sigaction(SIGBUS, &action, NULL) ||
        ftruncate(file, 1000 * PAGE) || write(file, "file", 4) != 4)
        return 1;
    pthread_t threads[MOST_THREADS];
    pthread_barrier_init(&all_started, NULL, count);
    for (int index = 0; index < count; index++) {
        Player *player = &players[index];
        player->random = atoi(argv[1]) * MOST_THREADS + index;
        make_arena(player);
        if (index > 0 && pthread_create(&threads[index], NULL, play, player))
            return 1;
    }
    play(&players[0]);
    for (int index = 0; index < count; index++)
        if ((index > 0 && pthread_join(threads[index], NULL)) ||
            write(1, players[index].log, players[index].logged) < 0)
            return 1;
    return 0;
}
