/* Compares the program's clocks with the kernel's while a thread keeps the pager busy, and prints
   what it saw as JSON, in seconds. Usage: paged_clocks threads|alone|intervals|dates */

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 16 << 20, READERS = 2, MILLISECOND = 1000000, SECOND = 1000000000 };

static char *memory;
static atomic_int is_done;
/* The latest time that any thread has read, the most that a later reading was behind it, and how
   often a thread's own clocks went back. */
static atomic_long latest, most_behind, reversals;

static long nanoseconds(struct timespec time) { return time.tv_sec * SECOND + time.tv_nsec; }
static struct timespec as_time(long time) { return (struct timespec){time / SECOND, time % SECOND}; }

static long shown(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return nanoseconds(time);
}

/* No library can come between this and the kernel. */
static long real(void)
{
    struct timespec time;
    long number = SYS_clock_gettime;
    __asm__ volatile("syscall" : "+a"(number) : "D"(CLOCK_MONOTONIC), "S"(&time) : "rcx", "r11", "memory");
    return nanoseconds(time);
}

static void raise_to(atomic_long *most, long value)
{
    for (long seen = *most; seen < value && !atomic_compare_exchange_weak(most, &seen, value);) {
    }
}

static void look(long last[4])
{
    long others = latest;
    struct timeval day;
    gettimeofday(&day, NULL);
    long now[4] = {shown(CLOCK_MONOTONIC), shown(CLOCK_REALTIME), day.tv_sec * 1000000 + day.tv_usec,
                   shown(CLOCK_PROCESS_CPUTIME_ID)};
    for (int clock = 0; clock < 4; clock++)
        reversals += now[clock] < last[clock];
    memcpy(last, now, sizeof now);
    raise_to(&most_behind, others - now[0]);
    raise_to(&latest, now[0]);
}

static void *read_clocks(void *unused)
{
    for (long last[4] = {0}; !is_done;)
        look(last);
    return unused;
}

/* Text of few letters is slow to compress. */
static void fill(void)
{
    memory = malloc(SIZE);
    uint64_t state = 1;
    for (size_t word = 0; word < SIZE / 8; word++)
        ((uint64_t *)memory)[word] = (state = state * 6364136223846793005 + 1) & 0x0f0f0f0f0f0f0f0f;
}

static void fault(int count)
{
    long last[4] = {0};
    for (int done = 0; done < count; done++) {
        memory[random() % SIZE]++;
        look(last);
    }
}

static void *keep_faulting(void *unused)
{
    while (!is_done)
        fault(1);
    return unused;
}

/* By now the monotonic clock is far behind, so the kernel would take each deadline to be past. */
static void waits(clockid_t clock)
{
    const char *names[] = {"nanosleep", "absolute", "condition", "semaphore", "timerfd"};
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t condition;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, clock);
    pthread_cond_init(&condition, &attributes);
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    pthread_mutex_lock(&mutex);
    for (int way = 0; way < 5; way++) {
        long start = shown(clock), length = 20 * MILLISECOND, expiries;
        struct timespec pause = as_time(length), end = as_time(start + length);
        pthread_t other;
        is_done = 0;
        if (way < 2)
            pthread_create(&other, NULL, keep_faulting, NULL);
        int timer = timerfd_create(clock, 0);
        int failed = way == 0   ? nanosleep(&pause, NULL)
                     : way == 1 ? clock_nanosleep(clock, TIMER_ABSTIME, &end, NULL)
                     : way == 2 ? pthread_cond_timedwait(&condition, &mutex, &end) != ETIMEDOUT
                     : way == 3 ? !sem_clockwait(&semaphore, clock, &end)
                                : timerfd_settime(timer, TFD_TIMER_ABSTIME, &(struct itimerspec){.it_value = end}, NULL) ||
                                      read(timer, &expiries, 8) != 8;
        printf("%s\"%s\": %.9f", way ? ", " : "{", names[way], failed ? -1 : (shown(clock) - start) / 1e9);
        is_done = 1;
        if (way < 2)
            pthread_join(other, NULL);
    }
    puts("}");
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    long real_start = real(), start = shown(CLOCK_MONOTONIC);
    fill();
    if (!strcmp(argv[1], "intervals") || !strcmp(argv[1], "dates"))
        return waits(*argv[1] == 'd' ? CLOCK_REALTIME : CLOCK_MONOTONIC), 0;
    int count = strcmp(argv[1], "threads") ? 0 : READERS;
    pthread_t readers[READERS];
    for (int index = 0; index < count; index++)
        pthread_create(&readers[index], NULL, read_clocks, NULL);
    fault(count ? 60 : 300);
    is_done = 1;
    for (int index = 0; index < count; index++)
        pthread_join(readers[index], NULL);
    printf("{\"shown\": %.9f, \"real\": %.9f, \"drift\": %.9f, \"reversals\": %ld}\n",
           (shown(CLOCK_MONOTONIC) - start) / 1e9, (real() - real_start) / 1e9, most_behind / 1e9, (long)reversals);
}
