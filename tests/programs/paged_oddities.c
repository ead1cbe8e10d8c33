/* Unusual things that a program may do with evicted memory. Usage: paged_oddities CASE */

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20, SIZE = 24 * MIB, OPEN = PROT_READ | PROT_WRITE };

#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), _exit(1)))

static long *memory;

static void *map(size_t len)
{
    void *start = mmap(NULL, len, OPEN, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED);
    return start;
}

static void mark(long *start, size_t len)
{
    for (size_t word = 0; word < len / 8; word += PAGE / 8)
        start[word] = word + 1;
}

static void verify(const long *start, size_t len)
{
    for (size_t word = 0; word < len / 8; word += PAGE / 8)
        REQUIRE(start[word] == (long)word + 1);
}

/* Reading it all also evicts everything else. */
static void verify_all(void) { verify(memory, SIZE); }

static void in_a_child(pid_t child)
{
    if (child == 0)
        verify_all(), _exit(0);
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void heap(void)
{
    long *start = sbrk(0);
    start = (long *)((char *)sbrk(PAGE + SIZE) + (-(long)start & (PAGE - 1)));
    mark(start, SIZE);
    sbrk(-SIZE / 2), sbrk(SIZE / 2);
    verify(start, SIZE / 2);
    REQUIRE(start[SIZE / 2 / 8 + PAGE / 8] == 0);
}

static void reallocation(void)
{
    long *start = NULL;
    for (size_t len = 200000 / PAGE * PAGE; len < SIZE; len *= 3) {
        mark(start = realloc(start, len), len);
        map(PAGE);
        verify(start = realloc(start, 2 * len), len);
    }
}

static void file_on_top(void)
{
    int file = memfd_create("top", 0);
    REQUIRE(write(file, "top", 4) == 4);
    char *top = (char *)memory + MIB;
    REQUIRE(mmap(top, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) == top);
    mark(map(SIZE), SIZE);
    verify(memory, MIB);
    REQUIRE(!strcmp(top, "top") && *(long *)(top + PAGE) == (MIB + PAGE) / 8 + 1);
}

static void unmapped(void)
{
    char *hole = (char *)memory + MIB + PAGE;
    REQUIRE(!munmap(hole, MIB));
    REQUIRE(mmap(hole, MIB, OPEN, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == hole);
    for (size_t at = 0; at < MIB; at++)
        REQUIRE(!hole[at]);
    verify(memory, MIB + PAGE);
}

static void closed_files(void)
{
    for (int file = 3; file < 1024; file++)
        close(file);
    in_a_child(fork());
    verify_all();
}

static void locked(void)
{
    REQUIRE(!mlockall(MCL_CURRENT | MCL_FUTURE));
    verify_all();
}

static void other_user(void)
{
    REQUIRE(geteuid() || !setuid(65534));
    in_a_child(fork());
    verify_all();
}

static void fork_by_number(void) { in_a_child(syscall(SYS_fork)); }

static void grandchild(void)
{
    pid_t child = fork();
    if (child == 0)
        in_a_child(fork());
    in_a_child(child);
}

static void stopped_child(void)
{
    pid_t child = fork();
    if (child == 0)
        verify_all(), raise(SIGSTOP);
    else
        waitpid(child, NULL, WUNTRACED), verify_all(), kill(child, SIGCONT);
    in_a_child(child);
}

static void fork_and_verify(void) { verify_all(), in_a_child(fork()); }

static void coroutine(void)
{
    ucontext_t back, context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = map(MIB), .ss_size = MIB}, context.uc_link = &back;
    makecontext(&context, fork_and_verify, 0);
    swapcontext(&back, &context);
}

static void *thread_work(void *unused) { return fork_and_verify(), unused; }

static void own_stack(void)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, map(MIB), MIB);
    REQUIRE(!pthread_create(&thread, &attributes, thread_work, NULL) && !pthread_join(thread, NULL));
}

static void *outlive(void *unused) { return verify_all(), puts("intact"), unused; }

static void main_thread_ends(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, outlive, NULL);
    pthread_exit(NULL);
}

static void on_signal(int number) { (void)number, verify_all(); }

static void signal_stack(void)
{
    sigaltstack(&(stack_t){.ss_sp = map(MIB), .ss_size = MIB}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1), raise(SIGUSR1);
}

/* One read of more than the cap, by a device if the file system allows that. */
static void direct_io(void)
{
    int file = open(".", O_TMPFILE | O_RDWR | O_DIRECT, 0600);
    if (file < 0)
        file = open(".", O_TMPFILE | O_RDWR, 0600);
    long *copy = map(SIZE / 2);
    REQUIRE(write(file, memory, SIZE / 2) == SIZE / 2 && pread(file, copy, SIZE / 2, 0) == SIZE / 2);
    verify(copy, SIZE / 2);
}

static long bare(long number, long first, long second, long third)
{
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return number;
}

static void bare_fork(void)
{
    if (bare(SYS_fork, 0, 0, 0) == 0)
        _exit(memory[0] != 1 && write(1, "wrong\n", 6));
    int status;
    if (wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV)
        puts("child faulted"), exit(3);
}

static void bare_advice(void)
{
    bare(SYS_madvise, (long)memory, MIB, MADV_DONTNEED);
    if (memory[0])
        puts("wrong");
}

int main(int argc, char **argv)
{
#define CASE(name) {#name, name}
    const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {CASE(heap),         CASE(reallocation),  CASE(file_on_top), CASE(unmapped),
                 CASE(closed_files), CASE(locked),        CASE(other_user),  CASE(fork_by_number),
                 CASE(grandchild),   CASE(stopped_child), CASE(coroutine),   CASE(own_stack),
                 CASE(signal_stack), CASE(direct_io),     CASE(bare_fork),   CASE(bare_advice),
                 CASE(main_thread_ends)};
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++)
        if (argc == 2 && !strcmp(argv[1], cases[index].name)) {
            mark(memory = map(SIZE), SIZE);
            cases[index].run();
            return puts("intact") < 0;
        }
    return 2;
}
