/* Runs a command as on an older kernel, or in a sandbox, that lacks one feature.
   Usage: refusing PAGEMAP_SCAN|ptrace|userfaultfd COMMAND... */

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 3)
        return 125;
    int call = !strcmp(argv[1], "ptrace") ? SYS_ptrace : !strcmp(argv[1], "userfaultfd") ? SYS_userfaultfd : SYS_ioctl;
    int is_ioctl = call == SYS_ioctl;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0xc0606610, 0, is_ioctl),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (is_ioctl ? ENOTTY : EPERM)),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return 125;
    execvp(argv[2], argv + 2);
    return 127;
}
