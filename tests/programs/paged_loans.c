/* Ways in which the kernel comes to hold pages of paged memory. Most go behind libc's back. */

#include "paged_cases.h"

#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <scsi/sg.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/uio.h>

static char copy[BLOCK];

/* Resident in a huge frame, if the cap allows those. An odd number has the kernel map it by pages. */
static char *frame(void)
{
    char *start = fill(16 * MIB, MARK) + 12 * MIB;
    REQUIRE(number % 2 == 0 || !madvise(start + MIB, BLOCK, MADV_DONTNEED));
    return start;
}

static int ring;
static struct io_uring_params layout;
static char *queues;

static void make_ring(void)
{
    REQUIRE((ring = bare(SYS_io_uring_setup, 4, (long)&layout, 0, 0)) >= 0);
    queues = mmap(NULL, PAGE, OPEN, MAP_SHARED, ring, IORING_OFF_SQ_RING);
}

/* Returns the result of the ring's only request. */
static int submit(struct io_uring_sqe request)
{
    *(struct io_uring_sqe *)mmap(NULL, PAGE, OPEN, MAP_SHARED, ring, IORING_OFF_SQES) = request;
    *(unsigned *)(queues + layout.sq_off.tail) = 1;
    REQUIRE(bare(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS) == 1);
    return ((struct io_uring_cqe *)(queues + layout.cq_off.cqes))->res;
}

static void lent_to_a_pipe(void)
{
    struct iovec part = {frame(), BLOCK};
    int ends[2];
    REQUIRE(!pipe(ends));
    long len = bare(SYS_vmsplice, ends[1], (long)&part, 1, 0);
    evict_all();
    REQUIRE(len > 0 && read(ends[0], copy, len) == len && holds(copy, len, MARK));
}

/* The receiver has little room, so most of the data waits in the sender's pages. */
static void lend_to_a_receiver(long (*send_from)(int, char *))
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), sender = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(!setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){PAGE}, sizeof(int)));
    REQUIRE(!bind(listener, &address, size) && !listen(listener, 1) && !getsockname(listener, &address, &size));
    REQUIRE(!connect(sender, &address, size));
    long len = send_from(sender, frame());
    evict_all();
    REQUIRE(len > 0 && recv(accept(listener, NULL, NULL), copy, len, MSG_WAITALL) == len && holds(copy, len, MARK));
}

static long send_directly(int sender, char *data)
{
    REQUIRE(!setsockopt(sender, SOL_SOCKET, SO_ZEROCOPY, &(int){1}, sizeof(int)));
    return send(sender, data, BLOCK, MSG_ZEROCOPY | MSG_DONTWAIT);
}

static long send_by_ring(int sender, char *data)
{
    make_ring();
    return submit((struct io_uring_sqe){.opcode = IORING_OP_SEND_ZC, .fd = sender, .addr = (long)data, .len = BLOCK});
}

static void lent_to_a_socket(void) { lend_to_a_receiver(send_directly); }

static void lent_to_a_ring(void) { lend_to_a_receiver(send_by_ring); }

static char *permissions(char *page)
{
    static char line[512], found[8];
    unsigned long from, to;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (sscanf(line, "%lx-%lx %4s", &from, &to, found) == 3 && (unsigned long)page - from < to - from)
            break;
    return found;
}

/* The kernel writes to a pinned page, whose protection is half the number; 8 is a protection key. */
static void pinned(void)
{
    char *around = frame(), *page = around + 2 * BLOCK + PAGE, before[8];
    int ends[2], protection = number / 2;
    make_ring();
    REQUIRE(!bare(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, (long)&(struct iovec){page, PAGE}, 1));
    int key = protection == 8 ? pkey_alloc(0, 0) : -1;
    REQUIRE(!pkey_mprotect(around, MIB / 2, protection == 8 ? OPEN : protection, key));
    strcpy(before, permissions(page));
    evict_all();
    REQUIRE(!strcmp(before, permissions(page)));
    REQUIRE(!is_resident(around) && !is_resident(around + MIB / 2 - PAGE));
    REQUIRE(!pipe(ends) && write(ends[1], memset(copy, MARK + 1, PAGE), PAGE) == PAGE);
    struct io_uring_sqe request = {.opcode = IORING_OP_READ_FIXED, .fd = ends[0], .addr = (long)page, .len = PAGE};
    REQUIRE(submit(request) == PAGE);
    if (key > 0)
        REQUIRE(!pkey_set(key, PKEY_DISABLE_ACCESS) && write(ends[1], page, 1) == -1 && !pkey_set(key, 0));
    REQUIRE(!mprotect(around, MIB / 2, OPEN) && holds(page, PAGE, MARK + 1));
    REQUIRE(holds(around, page - around, MARK) && holds(page + PAGE, 4 * BLOCK, MARK));
    /* Once it is free, the page goes and comes like any other. */
    REQUIRE(!bare(SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, 0, 0));
    evict_all();
    REQUIRE(holds(page, PAGE, MARK + 1));
}

/* Now nothing else evicts its neighbours, which come after it in one run of blocks. */
static void pinned_without_frames(void) { make_ring(), pinned(); }

static volatile int is_done;

static void *keep_evicting(void *unused)
{
    for (int round = 0; round < 3; round++)
        evict_all();
    return is_done = 1, unused;
}

/* The pager keeps taking these pages and giving them back, which must undo no `mprotect`. */
static void pinned_and_reprotected(void)
{
    char *memory = fill(MIB, 0), rounds = 0;
    make_ring();
    REQUIRE(!bare(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, (long)&(struct iovec){memory, MIB}, 1));
    for (start(keep_evicting, NULL); !is_done; rounds++) {
        REQUIRE(!mprotect(memory, MIB, PROT_READ) && !usleep(100) && !mprotect(memory, MIB, OPEN) && !usleep(100));
        for (long at = 0; at < MIB; at += BLOCK)
            REQUIRE(memory[at]++ == rounds);
    }
}

/* Each read pins the end of a frame, and then waits for the pager to bring in what follows.
   With a number they go behind libc's back. */
static void direct_reads(void)
{
    int file = open("direct", O_RDWR | O_DIRECT);
    REQUIRE(fcntl(file, F_GETFL) & O_DIRECT && write(file, fill(MIB, MARK + 1), MIB) == MIB);
    char *memory = fill(32 * MIB, MARK);
    for (char *at = memory + 30 * MIB - BLOCK; at > memory; at -= 2 * MIB) {
        long len = number ? bare(SYS_pread64, file, (long)at, 2 * BLOCK, 0) : pread(file, at, 2 * BLOCK, 0);
        REQUIRE(len == 2 * BLOCK && holds(at, 2 * BLOCK, MARK + 1));
    }
    REQUIRE(pread(file, memory, PAGE + 1, 0) == -1 && errno == EINVAL);
}

static void *read_for_ever(void *file) { return read((long)file, copy, 1), NULL; }

static void cancelled_read(void)
{
    int ends[2];
    void *result;
    REQUIRE(!pipe(ends));
    pthread_t thread = start(read_for_ever, (void *)(long)ends[0]);
    REQUIRE(!usleep(number) && !pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}

/* The input is a ring of another process. */
static void foreign_ring(void) { REQUIRE(mmap(NULL, PAGE, OPEN, MAP_SHARED, 0, IORING_OFF_SQES) == MAP_FAILED); }

static void with_a_ring(void) { make_ring(), REQUIRE(!dup2(ring, 0) && !system(getenv("COMMAND"))); }

/* Tells where evicted memory is, and waits for the end of its input. */
static void await_a_writer(void)
{
    char *memory = fill(MIB, MARK);
    evict_all();
    REQUIRE(dprintf(1, "%d %ld\n", getpid(), (long)memory) > 0 && !read(0, copy, 1));
}

static void write_to_another(void)
{
    int process;
    REQUIRE(sscanf(getenv("TARGET"), "%d %ld", &process, &number) == 2);
    process_vm_writev(process, &(struct iovec){copy, 1}, 1, &(struct iovec){(void *)number, 1}, 1, 0);
}

/* The numbered call would let the kernel write to pages that it holds, and must fail. */
static void attempt(void)
{
    struct iovec from = {copy, 1}, to = {map(PAGE), 1};
    int file = bare(SYS_openat, AT_FDCWD, (long)"direct", O_RDONLY | O_DIRECT, 0);
    long result = number == 0   ? bare(SYS_io_uring_setup, 4, (long)&layout, 0, 0)
                  : number == 1 ? bare(SYS_read, file, (long)to.iov_base, PAGE, 0)
                  : number == 2 ? bare(SYS_io_setup, 1, (long)&(long){0}, 0, 0)
                  : number == 3 ? process_vm_writev(getpid(), &from, 1, &to, 1, 0)
                                : ioctl(file, SG_IO, &(sg_io_hdr_t){0});
    REQUIRE(result == -1);
}

/* Runs the environment's COMMAND where a seccomp listener exists already, as in some containers. */
static void beside_a_listener(void)
{
    struct sock_fprog filter = {1, &(struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    REQUIRE(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
    REQUIRE(listener >= 0 && !system(getenv("COMMAND")));
}

MAIN(CASE(lent_to_a_pipe), CASE(lent_to_a_socket), CASE(lent_to_a_ring), CASE(pinned), CASE(pinned_and_reprotected),
     CASE(pinned_without_frames), CASE(direct_reads), CASE(cancelled_read), CASE(attempt), CASE(foreign_ring),
     CASE(with_a_ring), CASE(await_a_writer), CASE(write_to_another), CASE(beside_a_listener))
