/* Prints how many instructions the CPU retires for a program, by single-stepping it. A step also
   ends after each round of a repeated string instruction, which has then not yet retired. */

#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LOOP = 0xe2 };

int main(int count, char **arguments)
{
    const pid_t child = fork();
    if (!child) {
        ptrace(PTRACE_TRACEME, 0, NULL, NULL);
        execv(arguments[count - 1], arguments + count - 1);
        return 1;
    }
    unsigned long retired = 0, previous = 0;
    int status;
    while (waitpid(child, &status, 0) > 0 && WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP) {
        struct user_regs_struct registers;
        ptrace(PTRACE_GETREGS, child, NULL, &registers);
        const unsigned char opcode = ptrace(PTRACE_PEEKTEXT, child, registers.rip, NULL);
        retired += registers.rip != previous || opcode == LOOP;
        previous = registers.rip;
        ptrace(PTRACE_SINGLESTEP, child, NULL, NULL);
    }
    printf("%lu\n", retired);
    return status != 0;
}
