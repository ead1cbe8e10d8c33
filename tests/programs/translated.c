/* What a translator of code gets wrong most easily. Each case works for some tenths of a second of
   CPU time, aborts at any surprise, and prints "intact". Usage: translated CASE [ARGUMENT]...
   Built with -DANSWER=N, it is a library for the case `reloads`. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <immintrin.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef ANSWER
int answer(void) { return ANSWER; }
#else

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d\n", __LINE__), abort()))

static char **arguments;

static int has_time(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return used.tv_sec == 0 && used.tv_nsec < 400000000;
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *))
{
    REQUIRE(!sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL));
}

/* Keeps 1000 + N in each register but for a counter, and a carry across every kind of branch. It
   returns the number of carries that survived. */
extern long churn(long rounds);
extern char churn_loop[], churn_end[];
__asm__(".data\n leaf_pointer: .quad 3f\n rounds_left: .quad 0\n carries: .quad 0\n .text\n"
        ".intel_syntax noprefix\n"
        "churn: .irp r, rbx, rbp, r12, r13, r14, r15\n push \\r\n .endr\n"
        "  mov [rip + rounds_left], rdi\n mov qword ptr [rip + carries], 0\n .set value, 1000\n"
        "  .irp r, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx\n"
        "  mov \\r, OFFSET value\n .set value, value + 1\n .endr\n"
        "churn_loop: stc\n mov [rsp - 16], rax\n call 3f\n call [rip + leaf_pointer]\n jrcxz 2f\n"
        "2: adc qword ptr [rip + carries], 0\n cmp [rsp - 16], rax\n jne churn_end\n"
        "  dec qword ptr [rip + rounds_left]\n jnz churn_loop\n jmp churn_end\n"
        "3: ret\n"
        "churn_end: mov rax, [rip + carries]\n .irp r, r15, r14, r13, r12, rbp, rbx\n pop \\r\n .endr\n ret\n"
        ".att_syntax");

static volatile long signals_in_loop;

static void inspect(int number, siginfo_t *info, void *context)
{
    const greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    const char *at = (const char *)saved[REG_RIP];
    REQUIRE(number == SIGALRM && info->si_signo == number);
    if (at < churn_loop || at >= churn_end)
        return;
    for (int index = REG_R8; index <= REG_RCX; index++)
        REQUIRE(saved[index] == 1000 + index);
    signals_in_loop++;
}

/* Nearly all of the time goes to the loop, so most signals must find the program there. */
static void interrupted(void)
{
    handle(SIGALRM, inspect);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    while (has_time())
        REQUIRE(churn(100000) == 100000);
    REQUIRE(signals_in_loop > 500);
}

extern char faulting[], trapping[], after_fault[];

static void skip(int number, siginfo_t *info, void *context)
{
    greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
    REQUIRE(saved[REG_RIP] == (greg_t)(number == SIGSEGV ? faulting : trapping) && saved[REG_R15] == 77);
    REQUIRE(info->si_addr == (number == SIGSEGV ? (void *)8 : trapping));
    saved[REG_RIP] = (greg_t)(number == SIGSEGV ? trapping : after_fault);
    saved[REG_RAX]++;
}

static void faults(void)
{
    handle(SIGSEGV, skip), handle(SIGILL, skip);
    while (has_time()) {
        long handled = 0;
        __asm__ volatile("mov $77, %%r15\n faulting: call *8(%%rax)\n trapping: ud2\n after_fault:"
                         : "+a"(handled)::"r15", "memory");
        REQUIRE(handled == 2);
    }
}

static void rewrites(void)
{
    uint8_t *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int value = 0; value % 100 || has_time(); value++) {
        code[0] = 0xb8, memcpy(code + 1, &value, 4), code[5] = 0xc3;
        for (int again = 0; again < 100; again++)
            REQUIRE(((int (*volatile)(void))code)() == value);
    }
}

/* The two libraries answer 0 and 1, from the same address. */
static void reloads(void)
{
    for (int round = 0; has_time(); round++) {
        void *library = dlopen(arguments[round % 2], RTLD_NOW);
        int (*answer)(void) = dlsym(library, "answer");
        for (int again = 0; again < 100000; again++)
            REQUIRE(answer() == round % 2);
        dlclose(library);
    }
}

static void long_doubles(void)
{
    while (has_time()) {
        long double sum = 0;
        for (volatile int term = 0; term < 10000; term++)
            sum += term;
        REQUIRE(sum == 49995000 && churn(100000) == 100000);
    }
}

static uint16_t x87_status(void)
{
    uint16_t status;
    __asm__ volatile("fnstsw %0" : "=m"(status));
    return status;
}

/* As feenableexcept leaves it after an inexact long double: the next x87 or MMX instruction would
   raise SIGFPE, but the program has none. */
static void pending_exception(void)
{
    const uint16_t masked = 0x37f, unmasked = 0x35f, inexact = 0x20;
    while (has_time()) {
        volatile long double third = 1;
        third /= 3;
        REQUIRE(churn(1000000) == 1000000 && (x87_status() & 0xff) == inexact);
        __asm__ volatile("fldcw %0" : : "m"(unmasked));
        REQUIRE(churn(1000000) == 1000000 && x87_status() & 0x80);
        __asm__ volatile("fnclex; fldcw %0" : : "m"(masked));
        REQUIRE(churn(1000000) == 1000000 && (x87_status() & 0xb8ff) == 0);
    }
}

static void *work_and_wait(void *unused)
{
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (volatile int round = 0; round < 1000000; round++)
        REQUIRE(round % 250000 || poll(NULL, 0, 1) == 0);
    return unused;
}

/* No wait may end early. */
static void threads(void)
{
    while (has_time()) {
        pthread_t all[3];
        for (int at = 0; at < 3; at++)
            REQUIRE(!pthread_create(&all[at], NULL, work_and_wait, NULL));
        REQUIRE(churn(1000000) == 1000000 && poll(NULL, 0, 2) == 0);
        for (int at = 0; at < 3; at++)
            pthread_join(all[at], NULL);
    }
}

static void children(void)
{
    for (int round = 0; round < 3 || has_time(); round++) {
        int status;
        pid_t child = 0;
        REQUIRE(churn(4000000) == 4000000);
        if (round % 3 == 0)
            REQUIRE(!posix_spawnp(&child, "false", NULL, NULL, (char *[]){"false", NULL}, environ));
        else if (round % 3 == 1 && !(child = vfork()))
            _exit(1);
        else if (round % 3 == 2 && !(child = fork()))
            exit(churn(1000000) == 1000000);
        REQUIRE(waitpid(child, &status, 0) == child && status == 1 << 8);
    }
}

/* Touches 4 + 1 + 3 pages of new memory in each round, of which there are as many as the argument. */
__attribute__((target("avx512f"))) static void masks(void)
{
    const long rounds = atol(arguments[0]);
    int *page = mmap(NULL, (rounds + 1) << 18, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const __m512i apart = _mm512_slli_epi32(_mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0), 10);
    const __m256i wanted = _mm256_set_epi32(-1, 0, 0, -1, 0, 0, 0, -1), zeros = _mm256_setzero_si256();
    for (long round = 0; round < rounds; round++, page += 1 << 16) {
        _mm512_mask_i32scatter_epi32(page, 0x8141, apart, apart, 4);
        _mm512_mask_storeu_epi32(page + (20 << 10) - 8, 0xff00, apart);
        _mm512_mask_storeu_epi32(page + (22 << 10), 0, apart);
        const __m256i found = _mm256_mask_i32gather_epi32(zeros, page + (32 << 10), _mm512_castsi512_si256(apart), wanted, 4);
        REQUIRE(_mm256_testz_si256(found, found) && page[15 << 10] == 15 << 10);
    }
}

static void far_return(void)
{
    __asm__ volatile("sub $128, %%rsp\n mov %%cs, %%eax\n push %%rax\n lea 1f(%%rip), %%rax\n push %%rax\n lretq\n"
                     "1: add $128, %%rsp" ::: "rax", "cc");
    while (has_time())
        churn(100000);
}

static void sandboxed(void)
{
    struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
    REQUIRE(churn(1000000) == 1000000);
}

int main(int count, char **given)
{
#define CASE(name) {#name, name}
    const struct { const char *name; void (*run)(void); } cases[] = {
        CASE(interrupted), CASE(faults), CASE(rewrites), CASE(reloads), CASE(long_doubles),
        CASE(threads), CASE(children), CASE(masks), CASE(far_return), CASE(sandboxed),
        CASE(pending_exception),
    };
    arguments = given + 2;
    for (size_t at = 0; count > 1 && at < sizeof cases / sizeof *cases; at++)
        if (!strcmp(given[1], cases[at].name))
            return cases[at].run(), puts("intact") < 0;
    return 2;
}
#endif
