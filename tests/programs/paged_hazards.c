/* Ways in which the kernel, or another process, uses paged memory behind the pager's back.
   Usage: paged_hazards CASE [NUMBER] */

#include "paged_cases.h"

#include <glob.h>
#include <mqueue.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/random.h>
#include <time.h>

enum { MILLISECOND = 1000000, SECOND = 1000000000 };

static char *memory;
static atomic_int stage;

static long now(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec as_time(long time) { return (struct timespec){time / SECOND, time % SECOND}; }

/* Whether the old mapping survives depends on the kernel, and on when the call fails. */
static void failed_replacement(void)
{
    memory = fill(4 * MIB, MARK);
    evict_all();
    REQUIRE(mmap(memory, 4 * MIB, OPEN, PRIVATE | MAP_FIXED | MAP_HUGETLB | MAP_GROWSDOWN, -1, 0) == MAP_FAILED);
    REQUIRE(msync(memory, 4 * MIB, MS_ASYNC) || holds(memory, 2 * MIB, MARK));
    if (mmap(memory, 4 * MIB, OPEN, PRIVATE | MAP_FIXED | MAP_HUGETLB, -1, 0) != MAP_FAILED)
        munmap(memory, 4 * MIB);
    int is_new = mmap(memory, 4 * MIB, OPEN, PRIVATE | MAP_FIXED_NOREPLACE, -1, 0) == memory;
    REQUIRE(holds(memory, 4 * MIB, is_new ? 0 : MARK));
}

static void *spawn_and_outlive(void *unused)
{
    pid_t parent = getpid();
    if (vfork() == 0) {
        for (stage = 1; getppid() == parent;)
            usleep(1000);
        if (number)
            pause();
        execl("/bin/echo", "echo", holds(memory, MIB, MARK) ? "intact" : "wrong", NULL);
        _exit(1);
    }
    return unused;
}

/* With a number, the child never execs. */
static void orphan(void)
{
    memory = fill(MIB, MARK);
    evict_all();
    for (start(spawn_and_outlive, NULL); !stage;)
        usleep(1000);
    _exit(0);
}

static void *copy_across_blocks(void *barrier)
{
    char *to = map(MIB), *from = to + MIB / 2;
    long len = 4 * PAGE;
    pthread_barrier_wait(barrier);
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(len) : : "memory");
    return NULL;
}

static void crowd(void)
{
    pthread_t threads[300];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 300);
    for (int index = 0; index < 300; index++)
        threads[index] = start(copy_across_blocks, &barrier);
    for (int index = 0; index < 300; index++)
        pthread_join(threads[index], NULL);
}

static void *lock_and_end(void *mutex) { return pthread_mutex_lock(mutex), evict_all(), NULL; }

static void robust_mutex(void)
{
    pthread_mutex_t *mutex = (void *)fill(MIB, 0);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    pthread_join(start(lock_and_end, mutex), NULL);
    REQUIRE(pthread_mutex_trylock(mutex) == EOWNERDEAD);
}

/* It ends without touching its stack again, as if that were evicted at the last moment. */
static void *end_when_told(void *unused)
{
    for (stage = 1; stage == 1;)
        __asm__ volatile("syscall" : "=a"(number) : "a"(SYS_sched_yield) : "rcx", "r11");
    __asm__ volatile("syscall" : : "a"(SYS_exit), "D"(0));
    return unused;
}

static void own_stack_ends(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, fill(MIB, 0), MIB);
    REQUIRE(!pthread_create(&thread, &attributes, end_when_told, NULL));
    while (!stage)
        usleep(1000);
    evict_all();
    stage = 2;
    usleep(50000);
    pthread_join(thread, NULL);
}

static void *fill_and_stop(void *main_thread)
{
    pthread_join((pthread_t)main_thread, NULL);
    fill(16 * MIB, MARK);
    raise(SIGSTOP);
    _exit(0);
}

static void stopped_without_main_thread(void)
{
    pid_t child = fork();
    if (child == 0)
        start(fill_and_stop, (void *)pthread_self()), pthread_exit(NULL);
    waitpid(child, NULL, WUNTRACED);
    evict_all();
    kill(child, SIGCONT);
    REQUIRE(wait(NULL) == child);
}

static void *keep_evicting(void *unused)
{
    for (;;)
        evict_all();
    return unused;
}

/* This thread computes while the other waits for the pager, and so gets ahead. */
static void clock_across_exec(void)
{
    if (number)
        return REQUIRE(now(CLOCK_MONOTONIC) >= number);
    start(keep_evicting, NULL);
    for (long end = now(CLOCK_MONOTONIC) + 300 * MILLISECOND; now(CLOCK_MONOTONIC) < end;) {
    }
    char time[32];
    sprintf(time, "%ld", now(CLOCK_MONOTONIC));
    execl(program, program, "clock_across_exec", time, NULL);
    _exit(1);
}

static void message_deadlines(void)
{
    char name[32], message[8];
    sprintf(name, "/paged-hazards-%d", getpid());
    mqd_t queue = mq_open(name, O_CREAT | O_RDWR, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = 8});
    REQUIRE(queue >= 0 && !mq_unlink(name));
    evict_all();
    long begin = now(CLOCK_REALTIME);
    struct timespec first = as_time(begin + 20 * MILLISECOND), second = as_time(begin + 40 * MILLISECOND);
    REQUIRE(mq_timedreceive(queue, message, 8, NULL, &first) == -1 && now(CLOCK_REALTIME) >= begin + 20 * MILLISECOND);
    REQUIRE(!mq_send(queue, "x", 1, 0));
    REQUIRE(mq_timedsend(queue, "x", 1, 0, &second) == -1 && now(CLOCK_REALTIME) >= begin + 40 * MILLISECOND);
}

static void every_thread_gives_up_root(void)
{
    REQUIRE(!setgid(65534) && !seteuid(1) && !seteuid(0) && !setuid(65534));
    glob_t tasks;
    REQUIRE(!glob("/proc/self/task/*/status", 0, NULL, &tasks) && tasks.gl_pathc == 2);
    for (int index = 0; index < 2; index++) {
        char status[4096] = {0};
        REQUIRE(read(open(tasks.gl_pathv[index], O_RDONLY), status, sizeof status - 1) > 0);
        REQUIRE(strstr(status, "Uid:\t65534\t65534\t65534\t65534\nGid:\t65534\t65534\t65534\t65534\n"));
    }
    evict_all();
}

static void sparse_noise(void)
{
    memory = map(128 * MIB);
    for (long at = 0; at < 128 * MIB; at += 2 * BLOCK)
        REQUIRE(getrandom(memory + at, PAGE, 0) == PAGE);
}

/* 8 MiB of noise and 32 MiB of zeros, and that many children at once. */
static void shared_by_children(void)
{
    int ends[2];
    memory = map(8 * MIB);
    for (long at = 0; at < 8 * MIB; at += PAGE)
        REQUIRE(getrandom(memory + at, PAGE, 0) == PAGE);
    fill(32 * MIB, 0);
    REQUIRE(!pipe(ends));
    for (char byte; number--;)
        if (fork() == 0)
            close(ends[1]), _exit(read(ends[0], &byte, 1));
    for (close(ends[1]); wait(NULL) > 0;) {
    }
}

/* Zeros are most of what is evicted, but the noise comes after they have gone. */
static void zeros_then_noise(void)
{
    memory = memset(map(64 * MIB), MARK, 8 * MIB);
    memset(memory + 8 * MIB, 0, 56 * MIB);
    REQUIRE(!munmap(memory, 64 * MIB));
    memory = map(16 * MIB);
    for (long at = 0; at < 16 * MIB; at += PAGE)
        REQUIRE(getrandom(memory + at, PAGE, 0) == PAGE);
}

MAIN(CASE(failed_replacement), CASE(orphan), CASE(crowd), CASE(robust_mutex), CASE(own_stack_ends),
     CASE(stopped_without_main_thread), CASE(clock_across_exec), CASE(message_deadlines),
     CASE(every_thread_gives_up_root), CASE(sparse_noise), CASE(shared_by_children), CASE(zeros_then_noise))
