/* Does what few programs do, and prints how each went. */

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, RW = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

static atomic_int finished;

static int map_and_unmap(void *is_child)
{
    if (is_child)
        alarm(20);
    return munmap(mmap(NULL, 3 * PAGE, RW, ANONYMOUS, -1, 0), 3 * PAGE);
}

static void *churn(void *unused)
{
    while (!finished)
        map_and_unmap(NULL);
    return unused;
}

static int status_of(void (*action)(void))
{
    int status;
    if (fork() == 0) {
        alarm(20);
        action();
        _exit(0);
    }
    wait(&status);
    return status;
}

/* musl's threads unmap their own stacks. */
static void detach_threads(void)
{
    pthread_t thread;
    finished = 1;
    for (int count = 0; count < 100; count++) {
        pthread_create(&thread, NULL, churn, NULL);
        pthread_detach(thread);
        usleep(100);
    }
}

static void clone_beside_a_thread(void)
{
    static char stack[1 << 16];
    pthread_t thread;
    pthread_create(&thread, NULL, churn, NULL);
    for (int count = 0, status; count < 20; count++) {
#ifdef __GLIBC__
        pid_t child = count % 2 ? _Fork() : clone(map_and_unmap, stack + sizeof stack, SIGCHLD, stack);
#else
        pid_t child = fork();
#endif
        if (child == 0)
            _exit(map_and_unmap(stack));
        if (wait(&status) != child || status)
            _exit(1);
    }
}

static void map_then_exit(int number)
{
    signal(number, SIG_DFL);
    _exit(map_and_unmap(NULL));
}

static void use_a_small_signal_stack(void)
{
    char *stack = mmap(NULL, 3 * PAGE, RW, ANONYMOUS | MAP_STACK, -1, 0);
    mprotect(stack, PAGE, PROT_NONE);
    sigaltstack(&(stack_t){.ss_sp = stack + PAGE, .ss_size = 2 * PAGE}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = map_then_exit, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

static void overflow_an_opened_stack(void)
{
    volatile char *stack = mmap(NULL, 1 << 20, PROT_NONE, ANONYMOUS, -1, 0);
    mprotect((char *)stack + 2 * PAGE, (1 << 20) - 2 * PAGE, RW);
    stack[2 * PAGE] = 1;
    stack[2 * PAGE - 1] = 1;
}

static void attach_at_a_freed_address(void)
{
    int segment = shmget(IPC_PRIVATE, 1 << 20, 0600);
    char *place = mmap(NULL, 1 << 20, RW, ANONYMOUS, -1, 0);
    munmap(place, 1 << 20);
    char *shared = shmat(segment, place, 0);
    shmctl(segment, IPC_RMID, NULL);
    *shared = 42;
    *(volatile char *)mmap(NULL, 1 << 20, RW, ANONYMOUS, -1, 0) = 1;
    _exit(*(volatile char *)shared);
}

/* Any other system call kills the process. */
static void allow_only_exit(void)
{
    enum { LOAD = 0x20, JUMP_IF_EQUAL = 0x15, RETURN = 6, FILTER_MODE = 2 };
    struct {
        uint16_t code;
        uint8_t if_true, if_false;
        uint32_t value;
    } rules[] = {{LOAD, 0, 0, 0}, {JUMP_IF_EQUAL, 2, 0, SYS_exit_group}, {JUMP_IF_EQUAL, 1, 0, SYS_rt_sigprocmask},
                 {RETURN, 0, 0, 0x80000000}, {RETURN, 0, 0, 0x7fff0000}};
    struct {
        unsigned short count;
        void *rules;
    } filter = {5, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    _exit(prctl(PR_SET_SECCOMP, FILTER_MODE, &filter) ? 1 : 7);
}

#define TRY(action) printf("%s: %d\n", #action, status_of(action) & ~0x80)

int main(void)
{
    TRY(detach_threads);
    TRY(clone_beside_a_thread);
    TRY(use_a_small_signal_stack);
    TRY(overflow_an_opened_stack);
    TRY(attach_at_a_freed_address);
    TRY(allow_only_exit);
    return 0;
}
