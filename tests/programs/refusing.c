/* Runs a command as on an older kernel, or in a sandbox, that lacks one feature.
   Usage: refusing FEATURE COMMAND... */

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { WHOLE_CALL = -1 };

static const struct {
    const char *name;
    int call, argument;
    unsigned value, error;
} features[] = {
    {"ptrace", SYS_ptrace, WHOLE_CALL, 0, EPERM},
    {"userfaultfd", SYS_userfaultfd, WHOLE_CALL, 0, EPERM},
    {"PAGEMAP_SCAN", SYS_ioctl, 1, 0xc0606610, ENOTTY},
    {"MADV_POPULATE_READ", SYS_madvise, 2, 22, EINVAL},
    {"MADV_COLLAPSE", SYS_madvise, 2, 25, EINVAL},
    {"mprotect of 2M", SYS_mprotect, 1, 2 << 20, EACCES},
};

int main(int argc, char **argv)
{
    size_t at = 0, count = sizeof features / sizeof *features;
    while (argc >= 3 && at < count && strcmp(argv[1], features[at].name))
        at++;
    if (argc < 3 || at == count)
        return 125;
    int is_partial = features[at].argument != WHOLE_CALL;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, features[at].call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * is_partial * features[at].argument),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, features[at].value, 0, is_partial),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | features[at].error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return 125;
    execvp(argv[2], argv + 2);
    return 127;
}
