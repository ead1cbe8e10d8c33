/* What the kernel allows a program, and the pager must too. Usage: paged_natives CASE [NUMBER] */

#include "paged_cases.h"

#include <linux/futex.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>

/* Its header clashes with that of `mount`. */
#define FIGETBSZ _IO(0, 2)

static char *memory;

static void in_a_child(void (*work)(void))
{
    int status;
    if (fork() == 0)
        work(), _exit(0);
    REQUIRE(wait(&status) > 0 && status == 0);
}

static void nothing(void) {}

static void check_memory(void) { evict_all(), REQUIRE(holds(memory, MIB, MARK)); }

/* A huge frame that has lost its head, and was shared by a fork, is hard to take apart. */
static void frame_after_a_fork(void)
{
    char *start = fill(16 * MIB, MARK);
    REQUIRE(!munmap(start + 14 * MIB, PAGE));
    in_a_child(nothing);
    evict_all();
    REQUIRE(!is_resident(start + 15 * MIB) && holds(start + 15 * MIB, MIB, MARK));
}

/* Some blocks cannot be evicted, at either end of a move by that many pages. */
static void remap_around_locks(void)
{
    char *from = map(4 * MIB), *to = fill(4 * MIB, MARK) + BLOCK + number * PAGE;
    for (long at = 0; at < 4 * MIB; at += PAGE)
        from[at] = at / PAGE % 100 + 1;
    REQUIRE(!mlock(from, PAGE) && !mlock(from + MIB + PAGE, PAGE) && !mlock(to - PAGE, PAGE));
    evict_all();
    REQUIRE(mremap(from + PAGE, MIB, MIB, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to);
    for (int round = 0; round < 2; round++, evict_all()) {
        for (long at = 0; at < MIB; at += PAGE)
            REQUIRE(to[at] == (at / PAGE + 1) % 100 + 1 && !to[at + 1]);
        REQUIRE(holds(to - BLOCK, BLOCK, MARK) && holds(to + MIB, BLOCK, MARK) && from[0] == 1);
    }
}

static long locked_kib(void)
{
    char status[4096] = {0};
    REQUIRE(read(open("/proc/self/status", O_RDONLY), status, sizeof status - 1) > 0);
    return atol(strstr(status, "VmLck:") + 6);
}

static void small_lock(void)
{
    memory = fill(MIB, MARK);
    evict_all();
    REQUIRE(!mlock(memory + 1, PAGE) && locked_kib() == 8);
    evict_all();
    REQUIRE(is_resident(memory) && is_resident(memory + PAGE) && !is_resident(memory + BLOCK));
    REQUIRE(!munlock(memory, 2 * PAGE) && locked_kib() == 0);
    evict_all();
    REQUIRE(!is_resident(memory) && holds(memory, MIB, MARK));
    REQUIRE(!munmap(memory + BLOCK, PAGE) && mlock(memory, MIB) == -1 && errno == ENOMEM);
}

static void write_noise(void)
{
    for (long at = 0; at < 12 * MIB; at += PAGE)
        REQUIRE(getrandom(memory + at, PAGE, 0) == PAGE);
}

/* Noise would go straight to the spill file. The number chooses how it is locked; 0 undoes that. */
static void large_lock(void)
{
    int failed = number == 1 ? mlockall(MCL_FUTURE) : 0;
    memory = mmap(NULL, 12 * MIB, OPEN, PRIVATE | (number == 2 ? MAP_LOCKED : 0), -1, 0);
    failed |= memory == MAP_FAILED || (number == 3 ? mlockall(MCL_CURRENT) : number % 4 == 0 ? mlock(memory, 12 * MIB) : 0);
    failed |= number == 5 && bare(SYS_mlock2, (long)memory, 6 * MIB, MLOCK_ONFAULT, 0);
    if (failed)
        return;
    REQUIRE(number ? madvise(memory, PAGE, MADV_DONTNEED) == -1 : !munlockall());
    number == 4 ? in_a_child(write_noise) : write_noise();
}

static void futex_on_an_evicted_page(void)
{
    int *words = (int *)fill(MIB, 0);
    evict_all();
    REQUIRE(!syscall(SYS_futex, words, FUTEX_WAKE_OP_PRIVATE, 1, 1, words + 1, FUTEX_OP(FUTEX_OP_SET, 7, FUTEX_OP_CMP_EQ, 0)));
    REQUIRE(!syscall(SYS_futex, words + BLOCK, FUTEX_LOCK_PI_PRIVATE, 0, NULL) && words[1] == 7 && words[BLOCK] == gettid());
}

/* Only a page that is still missing can be filled. */
static void own_userfaultfd(void)
{
    static char page[PAGE] __attribute__((aligned(PAGE))) = {7};
    memory = memset(map(MIB), MARK, 3 * PAGE);
    evict_all();
    int faults = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);
    REQUIRE(!ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}));
    REQUIRE(!ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){{(long)memory + PAGE, 4 * BLOCK}, UFFDIO_REGISTER_MODE_MISSING, 0}));
    REQUIRE(!ioctl(faults, UFFDIO_COPY, &(struct uffdio_copy){.dst = (long)memory + 3 * PAGE, .src = (long)page, .len = PAGE}));
    evict_all();
    REQUIRE(holds(memory, 3 * PAGE, MARK) && memory[3 * PAGE] == 7);
}

/* The child touches 10 MiB of blocks at random, while its parent sits on 14 MiB. */
static void idle_process(void)
{
    memory = fill(14 * MIB, MARK);
    REQUIRE(!madvise(memory, 14 * MIB, MADV_DONTFORK));
    if (fork() == 0) {
        char *busy = map(20 * MIB);
        for (int touch = 0; touch < 4000; touch++)
            busy[random() % 40 * 8 * BLOCK + random() % 4 * 2 * BLOCK]++;
        _exit(0);
    }
    wait(NULL);
}

/* That many at once. */
static void idle_children(void)
{
    int ends[2];
    REQUIRE((memory = malloc(1)) && !pipe(ends));
    while (number--)
        if (fork() == 0)
            close(ends[1]), _exit(read(ends[0], memory, 1));
    for (close(ends[1]); wait(NULL) > 0;) {
    }
}

static void time_of_day(void)
{
    struct stat file;
    struct timeval day;
    struct timespec clock;
    for (int round = 0; round < 3; round++)
        evict_all();
    REQUIRE(!fstat(memfd_create("new", 0), &file) && !gettimeofday(&day, NULL) && !clock_gettime(CLOCK_REALTIME, &clock));
    double made = file.st_mtim.tv_sec + file.st_mtim.tv_nsec / 1e9 - 1e-5;
    REQUIRE(day.tv_sec + day.tv_usec / 1e6 >= made && clock.tv_sec + clock.tv_nsec / 1e9 >= made);
}

static void count_threads(void)
{
    struct stat tasks;
    REQUIRE(!fstatat(open("/proc", O_RDONLY), "self/task/", &tasks, 0) && tasks.st_nlink == 3);
    REQUIRE(!stat("/proc/self/task", &tasks) && tasks.st_nlink == 3);
}

static void check_in_a_new_program(void) { execl(program, program, "fresh_start", NULL), _exit(1); }

/* It is paged only if something has been evicted. */
static void fresh_start(void)
{
    memory = fill(MIB, MARK);
    evict_all();
    REQUIRE(!is_resident(memory) && holds(memory, MIB, MARK));
    _exit(0);
}

/* The number is the flags. */
static void new_namespaces(void)
{
    memory = fill(MIB, MARK);
    check_memory();
    REQUIRE(!unshare(number));
    check_memory();
    in_a_child(check_memory);
    if (!(number & CLONE_NEWPID))
        in_a_child(check_in_a_new_program);
}

static void joined_namespace(void)
{
    memory = fill(MIB, MARK);
    REQUIRE(!setns(open("/proc/self/ns/mnt", O_RDONLY), 0));
    check_memory();
}

static void *alarm_often(void *thread)
{
    while (!pthread_kill((pthread_t)thread, SIGUSR1))
        usleep(20);
    return NULL;
}

static void ignore(int signal) { (void)signal; }

/* The filter cannot tell this request from a driver's. */
static void ioctl_amid_signals(void)
{
    int file = open(program, O_RDONLY), size;
    REQUIRE(!sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL) && !ioctl(file, FIGETBSZ, &size));
    start(alarm_often, (void *)pthread_self());
    for (int round = 0; round < 20000; round++)
        REQUIRE(!ioctl(file, FIGETBSZ, &size));
}

static void last_thread_without_proc(void)
{
    int namespace = open("/proc/self/ns/mnt", O_RDONLY);
    REQUIRE(!chroot("/usr/lib") && !setns(namespace, 0) && !chroot("/usr/lib") && write(1, "intact\n", 7) == 7);
    syscall(SYS_exit, 0);
}

static void unmount_old_directory(void)
{
    REQUIRE(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    REQUIRE(!mount("none", "/tmp", "tmpfs", 0, NULL) && !chdir("/tmp"));
    REQUIRE(!unshare(CLONE_FS) && !chdir("/") && !umount("/tmp"));
}

static void fork_as_another_user(void) { REQUIRE(!setuid(65534)), in_a_child(nothing); }

static void exec_as_another_user(void)
{
    program = "/proc/self/exe";
    REQUIRE(!setuid(65534));
    in_a_child(check_in_a_new_program);
}

static void exec_with_many_variables(void)
{
    static char *variables[3001];
    for (int index = 0; index < 3000; index++)
        variables[index] = "NAME=value";
    environ = variables;
    in_a_child(check_in_a_new_program);
}

MAIN(CASE(frame_after_a_fork), CASE(remap_around_locks), CASE(small_lock), CASE(large_lock), CASE(futex_on_an_evicted_page),
     CASE(time_of_day), CASE(count_threads), CASE(fresh_start), CASE(new_namespaces), CASE(joined_namespace),
     CASE(own_userfaultfd), CASE(idle_process), CASE(idle_children),
     CASE(ioctl_amid_signals), CASE(last_thread_without_proc), CASE(unmount_old_directory),
     CASE(fork_as_another_user), CASE(exec_as_another_user), CASE(exec_with_many_variables))
