/* Uses signal handlers in the ways that could notice pagelab between them and the kernel, while the
   threads that take the signals spend their time in mapping calls. */

#define _GNU_SOURCE
#include <execinfo.h>
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ROUNDS = 1000 };

static sem_t handled, may_go_on;
static sigjmp_buf restart;
static atomic_int finished, value_sum, shallow_traces, queued, disordered;

static void map_and_unmap(void)
{
    munmap(mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 8192);
}

/* As a garbage collector stops the world. */
static void park(int number)
{
    (void)number;
    sem_post(&handled);
    sem_wait(&may_go_on);
}

static void jump_away(int number)
{
    siglongjmp(restart, number);
}

static void once(int number, siginfo_t *info, void *context)
{
    void *frames[16];
    (void)number, (void)context;
    value_sum += info->si_value.sival_int;
    shallow_traces += backtrace(frames, 16) < 4;
    sem_post(&handled);
}

static void in_order(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    disordered += info->si_value.sival_int != queued++;
}

static void *churn(void *unused)
{
    sigsetjmp(restart, 1);
    sem_post(&handled);
    while (!finished)
        map_and_unmap();
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    printf("blocked at the end: %d\n", sigismember(&blocked, SIGUSR1) + sigismember(&blocked, SIGTERM));
    return unused;
}

static void *sleep_for_good(void *unused)
{
    pause();
    return unused;
}

int main(void)
{
    pthread_t thread;
    struct sigaction old, one_time = {.sa_sigaction = once, .sa_flags = SA_SIGINFO | SA_RESETHAND};
    void *frames[1], *result;
    backtrace(frames, 1);
    signal(SIGUSR1, park);
    signal(SIGUSR2, jump_away);
    sigaction(SIGUSR1, NULL, &old);
    printf("read back: %d, flags %x\n", old.sa_handler == park, old.sa_flags);
    pthread_create(&thread, NULL, churn, NULL);
    sem_wait(&handled);
    for (int round = 0; round < ROUNDS; round++) {
        usleep(20);
        pthread_kill(thread, SIGUSR1);
        sem_wait(&handled);
        map_and_unmap();
        sem_post(&may_go_on);
        usleep(20);
        sigaction(SIGURG, &one_time, &old);
        value_sum += old.sa_handler != SIG_DFL;
        pthread_sigqueue(thread, SIGURG, (union sigval){.sival_int = round});
        sem_wait(&handled);
        usleep(20);
        pthread_kill(thread, SIGUSR2);
        sem_wait(&handled);
    }
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = in_order, .sa_flags = SA_SIGINFO}, NULL);
    usleep(20000);
    for (int value = 0; value < ROUNDS; value++) {
        pthread_sigqueue(thread, SIGRTMIN, (union sigval){.sival_int = value});
        if (value % 5 == 0)
            usleep(100);
    }
    while (queued < ROUNDS)
        usleep(100);
    /* glibc carries both of these to other threads by signals. */
    printf("setgid: %d\n", setgid(getgid()));
    finished = 1;
    pthread_join(thread, NULL);
    pthread_create(&thread, NULL, sleep_for_good, NULL);
    usleep(20000);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("sum %d, disordered %d, cancelled %d\n", value_sum, disordered, result == PTHREAD_CANCELED);
    printf("backtraces cut short: %d\n", shallow_traces);
    return 0;
}
