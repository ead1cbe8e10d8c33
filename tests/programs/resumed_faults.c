/* Faults in the middle of straight code, and prints what it computes after each handler returns. */

#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

static char *page;
static volatile long faults, seen;

static void on_fault(int number, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    (void)info;
    faults++;
    seen = registers[REG_RCX];
    if (number == SIGFPE)
        registers[REG_RSI] = 1;
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

/* Each instruction runs between a write to a register and the flags, and their overwriting. */
#define AROUND(instruction)                                                                      \
    do {                                                                                         \
        long result;                                                                             \
        mprotect(page, 4096, PROT_NONE);                                                         \
        __asm__ volatile("mov $5, %%eax; xor %%edx, %%edx; xor %%esi, %%esi; mov $7, %%ecx;"     \
                         "cmp $9, %%ecx;" instruction "; add %%rcx, %%rax; mov $1, %%ecx;"       \
                         "add %%rcx, %%rax"                                                      \
                         : "=&a"(result)                                                         \
                         : "D"(page)                                                             \
                         : "rcx", "rdx", "rsi", "cc", "memory");                                 \
        printf("%ld faults, saw %ld, result %ld\n", faults, seen, result);                       \
    } while (0)

/* It runs before there is a handler too, so that a tracer has translated it by then. */
static __attribute__((noipa)) void store_between_writes(int protection)
{
    long result;
    mprotect(page, 4096, protection);
    __asm__ volatile("mov $3, %%ecx; movb $1, (%%rdi); lea 4(%%rcx), %%rax; mov $1, %%ecx"
                     : "=&a"(result)
                     : "D"(page)
                     : "rcx", "memory");
    printf("%ld faults, saw %ld, result %ld\n", faults, seen, result);
}

int main(void)
{
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    store_between_writes(PROT_READ | PROT_WRITE);
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGFPE, &action, NULL);
    store_between_writes(PROT_NONE);
    AROUND("movb $1, (%%rdi); adc $0, %%eax");
    AROUND("mov (%%rdi), %%edx; adc %%edx, %%eax");
    AROUND("test %%eax, (%%rdi)");
    AROUND("mov (%%rdi), %%edx; xor %%edx, %%edx");
    AROUND("div %%rsi");
    return 0;
}
