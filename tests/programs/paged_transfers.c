/* Reads and writes during which the kernel holds the program's pages, on a FUSE file system that
   has no cache. A thread serves it, and has everything evicted while each request is under way. */

#include "paged_cases.h"

#include <linux/aio_abi.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { FILE_SIZE = 70 * MIB, LEN = 3 * BLOCK + 100, FILE_NODE = 2 };

static int device;
static char request[2 * MIB], contents[FILE_SIZE];
static volatile int evictions_due;

static void reply(int error, const void *body, size_t len)
{
    struct fuse_out_header head = {sizeof head + len, -error, ((struct fuse_in_header *)request)->unique};
    REQUIRE(writev(device, (struct iovec[]){{&head, sizeof head}, {(void *)body, len}}, 2) > 0);
}

static void *serve(void *unused)
{
    struct fuse_in_header *head = (void *)request;
    struct fuse_read_in *range = (void *)(head + 1);
    struct fuse_attr file = {.ino = FILE_NODE, .size = FILE_SIZE, .mode = S_IFREG | 0600, .nlink = 1};
    while (poll(&(struct pollfd){device, POLLIN, 0}, 1, -1) == 1) {
        if (evictions_due)
            evictions_due--, evict_all();
        REQUIRE(read(device, request, sizeof request) > 0);
        if (head->opcode == FUSE_INIT)
            reply(0, &(struct fuse_init_out){.major = 7, .minor = 28, .flags = FUSE_MAX_PAGES, .max_write = MIB, .max_pages = 256}, 64);
        else if (head->opcode == FUSE_LOOKUP)
            reply(0, &(struct fuse_entry_out){FILE_NODE, 0, 999, 999, 0, 0, file}, sizeof(struct fuse_entry_out));
        else if (head->opcode == FUSE_GETATTR)
            reply(0, &(struct fuse_attr_out){999, 0, 0, file}, sizeof(struct fuse_attr_out));
        else if (head->opcode == FUSE_OPEN)
            reply(0, &(struct fuse_open_out){.open_flags = FOPEN_DIRECT_IO}, sizeof(struct fuse_open_out));
        else if (head->opcode == FUSE_STATFS)
            reply(0, &(struct fuse_statfs_out){{0}}, sizeof(struct fuse_statfs_out));
        else if (head->opcode == FUSE_READ)
            reply(0, contents + range->offset, range->offset + range->size > FILE_SIZE ? FILE_SIZE - range->offset : range->size);
        else if (head->opcode == FUSE_WRITE)
            memcpy(contents + range->offset % FILE_SIZE, range + 1, range->size), reply(0, &(struct fuse_write_out){range->size, 0}, 8);
        else if (head->opcode != FUSE_INTERRUPT && head->opcode != FUSE_FORGET)
            reply(ENOSYS, NULL, 0);
    }
    return unused;
}

/* On the current folder's "mount". Returns its one file, whose bytes tell their places. */
static int mount_and_open(void)
{
    char options[80];
    for (long at = 0; at < MIB; at++)
        contents[at] = at % 251 + 1;
    REQUIRE(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    sprintf(options, "fd=%d,rootmode=40000,user_id=0,group_id=0", device = open("/dev/fuse", O_RDWR | O_CLOEXEC));
    mkdir("mount", 0700);
    REQUIRE(!mount("uncached", "mount", "fuse", 0, options));
    start(serve, NULL);
    int file = open("mount/file", O_RDWR | O_CLOEXEC);
    /* The kernel learns now that closing needs no server, which will be gone by then. */
    REQUIRE(file >= 0 && !close(dup(file)) && read(file, request + MIB, 1) == 1 && !lseek(file, 0, SEEK_SET));
    return file;
}

static void mounts(void) { mount_and_open(); }

/* The number chooses the function. */
static void reads(void)
{
    int file = mount_and_open();
    char *to = fill(16 * MIB, 0) + 12 * MIB + 7;
    struct iovec parts[] = {{to, 5}, {NULL, 0}, {to + 5, LEN - 5}};
    FILE *stream = fdopen(file, "r");
    evictions_due = 1;
    long len = number == 0   ? read(file, to, LEN)
               : number == 1 ? pread(file, to, LEN, 0)
               : number == 2 ? readv(file, parts, 3)
               : number == 3 ? preadv2(file, parts, 3, -1, 0)
               : number == 4 ? syscall(SYS_read, file, to, LEN)
                             : (long)fread(to, 1, LEN, stream);
    REQUIRE(len == LEN && !evictions_due && !memcmp(to, contents, LEN) && !to[-1] && !to[LEN]);
}

/* In several pieces, of which the last meets the file's end. */
static void long_transfers(void)
{
    int file = mount_and_open();
    char *memory = map(72 * MIB);
    for (long at = MIB; at < FILE_SIZE; at += 1021)
        contents[at] = at % 251 + 1;
    struct iovec parts[] = {{memory, 3 * MIB - 1}, {memory + 3 * MIB - 1, 68 * MIB}};
    REQUIRE(preadv(file, parts, 2, 99) == FILE_SIZE - 99 && !memcmp(memory, contents + 99, FILE_SIZE - 99));
    parts[1].iov_len = 63 * MIB;
    REQUIRE(pwritev(file, parts, 2, 7) == 66 * MIB - 1 && !memcmp(memory, contents + 7, 66 * MIB - 1));
    REQUIRE(read(file, memory, 5 * MIB) == 5 * MIB && lseek(file, 0, SEEK_CUR) == 5 * MIB);
    REQUIRE(read(file, NULL, 1) == -1 && errno == EFAULT && read(file, memory, 0) == 0);
    REQUIRE(!mprotect(memory, PAGE, PROT_NONE) && read(file, memory, 1) == -1 && errno == EFAULT);
    REQUIRE(write(file, memory, 1) == -1 && errno == EFAULT);
}

static long write_calls(void)
{
    char counts[512] = {0};
    REQUIRE(read(open("/proc/thread-self/io", O_RDONLY), counts, sizeof counts - 1) > 0);
    return atol(strstr(counts, "syscw:") + 6);
}

/* Only within one system call is it safe from other writers. The number is its length. */
static void append(void)
{
    int file = mount_and_open();
    REQUIRE(!fcntl(file, F_SETFL, O_APPEND));
    long before = write_calls();
    REQUIRE(write(file, map(number), number) == number && write_calls() == before + 1);
}

/* From a huge frame, which the pager would use again. An odd number goes behind libc's back. */
static void writes(void)
{
    int file = mount_and_open();
    char *from = fill(16 * MIB, MARK) + 12 * MIB;
    evictions_due = 1;
    REQUIRE((number ? bare(SYS_write, file, (long)from, BLOCK, 0) : write(file, from, BLOCK)) == BLOCK);
    REQUIRE(!evictions_due && holds(contents, BLOCK, MARK));
}

/* The number is the length. It must fail for paged memory alone. */
static void require_bare_read_refused(int file)
{
    static char unpaged[BLOCK];
    REQUIRE(bare(SYS_read, file, (long)unpaged, number, 0) == number);
    REQUIRE(bare(SYS_read, file, (long)map(BLOCK), number, 0) == -1);
}

static void bare_read(void) { require_bare_read_refused(mount_and_open()); }

static void queue(void)
{
    mount_and_open();
    REQUIRE(bare(SYS_io_setup, 1, (long)&(aio_context_t){0}, 0, 0) == -1 && errno == ENOSYS);
}

static void mount_beside_a_queue(void)
{
    REQUIRE(!bare(SYS_io_setup, 1, (long)&(aio_context_t){0}, 0, 0));
    mount_and_open();
}

MAIN(CASE(mounts), CASE(reads), CASE(long_transfers), CASE(writes), CASE(bare_read), CASE(append), CASE(queue),
     CASE(mount_beside_a_queue))
