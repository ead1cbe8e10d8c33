/* Ways in which the kernel, or another process, uses paged memory behind the pager's back.
   Usage: paged_hazards CASE [NUMBER] */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/io_uring.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, BLOCK = 16 * PAGE, MIB = 1 << 20, OPEN = PROT_READ | PROT_WRITE };
enum { PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS, MARK = 0x41, MILLISECOND = 1000000, SECOND = 1000000000 };

#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

static char *program, *memory;
static long number;
static atomic_int stage;

/* It starts at a huge page's boundary. */
static char *map(long len)
{
    char *start = mmap(NULL, len + 2 * MIB, OPEN, PRIVATE, -1, 0);
    REQUIRE(start != MAP_FAILED);
    return start + (-(long)start & (2 * MIB - 1));
}

static char *fill(long len, int byte) { return memset(map(len), byte, len); }

static int holds(const char *start, long len, char byte) { return *start == byte && !memcmp(start, start + 1, len - 1); }

/* A sweep evicts its own pages first, so this one is repeated. */
static void evict_all(void)
{
    volatile char *other = map(32 * MIB);
    for (int round = 0; round < 2; round++)
        for (long at = 0; at < 32 * MIB; at += PAGE)
            other[at] = 0x77;
}

static pthread_t start(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    REQUIRE(!pthread_create(&thread, NULL, work, argument));
    return thread;
}

static long now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static struct timespec as_time(long time) { return (struct timespec){time / SECOND, time % SECOND}; }

static void lent_to_a_pipe(void)
{
    static char copy[BLOCK];
    struct iovec part = {fill(16 * MIB, MARK) + 12 * MIB, BLOCK};
    int ends[2];
    REQUIRE(!pipe(ends));
    long len = number ? syscall(SYS_vmsplice, ends[1], &part, 1, 0) : vmsplice(ends[1], &part, 1, 0);
    evict_all();
    REQUIRE(len > 0 && read(ends[0], copy, len) == len && holds(copy, len, MARK));
}

/* The receiver has little room, so most of the data waits in the sender's pages. */
static void lent_to_a_socket(void)
{
    static char copy[BLOCK];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), sender = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(!setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){PAGE}, sizeof(int)));
    REQUIRE(!bind(listener, &address, size) && !listen(listener, 1) && !getsockname(listener, &address, &size));
    REQUIRE(!setsockopt(sender, SOL_SOCKET, SO_ZEROCOPY, &(int){1}, sizeof(int)) && !connect(sender, &address, size));
    long len = send(sender, fill(16 * MIB, MARK) + 12 * MIB, BLOCK, MSG_ZEROCOPY | MSG_DONTWAIT);
    evict_all();
    REQUIRE(len > 0 && recv(accept(listener, NULL, NULL), copy, len, MSG_WAITALL) == len && holds(copy, len, MARK));
}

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

static void direct_files(void)
{
    long files[] = {number, syscall(SYS_openat, AT_FDCWD, "direct", O_RDONLY | O_DIRECT), open("direct", O_RDONLY)};
    REQUIRE(!syscall(SYS_fcntl, files[2], F_SETFL, O_DIRECT));
    for (int index = 0; index < 3; index++)
        REQUIRE(fcntl(files[index], F_GETFD) >= 0 && !(fcntl(files[index], F_GETFL) & O_DIRECT));
}

/* With a number, it bypasses libc, as liburing does. */
static void pinned_buffer(void)
{
    struct io_uring_params parameters = {0};
    long ring = SYS_io_uring_setup;
    if (number)
        __asm__ volatile("syscall" : "+a"(ring) : "D"(4), "S"(&parameters) : "rcx", "r11", "memory");
    else
        ring = syscall(SYS_io_uring_setup, 4, &parameters);
    struct iovec buffer = {fill(PAGE, MARK), PAGE};
    REQUIRE(ring >= 0 && !syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1));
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
        return REQUIRE(now() >= number);
    start(keep_evicting, NULL);
    for (long end = now() + 300 * MILLISECOND; now() < end;) {
    }
    char time[32];
    sprintf(time, "%ld", now());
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
    long begin = now();
    struct timespec first = as_time(begin + 20 * MILLISECOND), second = as_time(begin + 40 * MILLISECOND);
    REQUIRE(mq_timedreceive(queue, message, 8, NULL, &first) == -1 && now() >= begin + 20 * MILLISECOND);
    REQUIRE(!mq_send(queue, "x", 1, 0));
    REQUIRE(mq_timedsend(queue, "x", 1, 0, &second) == -1 && now() >= begin + 40 * MILLISECOND);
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

int main(int argc, char **argv)
{
#define CASE(name) {#name, name}
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(lent_to_a_pipe),    CASE(failed_replacement), CASE(orphan),
                 CASE(direct_files),      CASE(pinned_buffer),      CASE(crowd),
                 CASE(robust_mutex),      CASE(own_stack_ends),     CASE(stopped_without_main_thread),
                 CASE(clock_across_exec), CASE(message_deadlines),  CASE(every_thread_gives_up_root),
                 CASE(sparse_noise),      CASE(shared_by_children), CASE(lent_to_a_socket)};
    program = argv[0], number = argc > 2 ? atol(argv[2]) : 0;
    alarm(60);
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++)
        if (argc > 1 && !strcmp(argv[1], cases[index].name))
            return cases[index].run(), puts("intact") < 0;
    return 2;
}
