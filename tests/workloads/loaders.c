/* loaders [--workers N] [--epochs N] [--epoch-ms MS] [--until FILE] [--before] [--nested] [--tools] [--restored]
 *         [--exec] [--early] [--last-leaker] [--leak-after FILE] [--late-context]
 *
 * Uses CUDA, and then forks N workers for each epoch, as a data loader does. Each worker starts a thread, checks there
 * that CUDA refuses it, and lives for MS and until FILE exists.
 *
 *   --before        the first epoch's workers are forked ahead of `ready`
 *   --nested        each worker forks one of its own
 *   --tools         each worker runs `uname` through `system` and ends by executing it, as does one more fork
 *   --restored      each worker checks that it has inherited a breakpoint, and calls CUDA until that is gone
 *   --exec          each worker ends by executing this program again, as a leaker
 *   --early         a leaker is forked before CUDA is used
 *   --last-leaker   after the last epoch, the parent forks and executes a leaker
 *   --late-context  CUDA is first used after `ready`
 *
 * A leaker waits until the file of --leak-after exists, and leaks one block in leak_in_child.
 * Prints {block_bytes, early, count, workers: [{pid, parent}]}, which names the first 8,192 workers. */
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define BLOCK_BYTES MIB
#define MAX_NAMED 8192
#define MAX_WORKERS 256

static int argc;
static char **argv;
static unsigned char original_code[32];
static struct {
    int count;
    struct {
        pid_t pid, parent;
    } named[MAX_NAMED];
} *workers;

static bool wants(const char *flag) { return has_flag(argc, argv, flag); }

static void await_file(const char *option) {
    for (int tries = 0; access(text_option(argc, argv, option, "/"), F_OK); tries++) {
        REQUIRE(tries < 20000);
        sleep_us(10000);
    }
}

static void await_child(pid_t pid) {
    int status;
    REQUIRE(waitpid(pid, &status, 0) == pid && status == 0);
}

static void run_in_child(void (*become)(void)) {
    pid_t pid = fork();
    if (!pid)
        become();
    await_child(pid);
}

FRAME void leak_in_child(void) { CHECK(cudaMalloc(&(void *){NULL}, BLOCK_BYTES)); }

static void leak(void) {
    await_file("--leak-after");
    leak_in_child();
    _exit(0);
}

static void become_leaker(void) {
    CHECK(execl(argv[0], argv[0], "--leaker", "--leak-after", text_option(argc, argv, "--leak-after", "/"), NULL));
}

static void become_uname(void) {
    REQUIRE(freopen("/dev/null", "w", stdout));
    CHECK(execl("/bin/uname", "uname", NULL));
}

static void *try_cuda(void *unused) {
    jmp_buf back;
    if (!setjmp(back))
        longjmp(back, 1);
    EXPECT(cudaErrorInitializationError, cudaMalloc(&(void *){NULL}, BLOCK_BYTES));
    return unused;
}

static bool has_breakpoint(void) { return memcmp(original_code, cudaMalloc, sizeof original_code); }

static pid_t start_worker(bool nests) {
    pid_t pid = fork();
    REQUIRE(pid >= 0);
    if (pid)
        return pid;
    int index = __sync_fetch_and_add(&workers->count, 1);
    if (index < MAX_NAMED)
        workers->named[index].pid = getpid(), workers->named[index].parent = getppid();
    REQUIRE(!wants("--restored") || has_breakpoint());
    pid_t nested = nests ? start_worker(false) : 0;
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, try_cuda, NULL));
    CHECK(pthread_join(thread, NULL));
    sleep_us(number_option(argc, argv, "--epoch-ms", 0) * 1000);
    await_file("--until");
    for (int tries = 0; wants("--restored") && has_breakpoint(); tries++) {
        REQUIRE(tries < 600000);
        try_cuda(NULL);
        sleep_us(100);
    }
    try_cuda(NULL);
    if (nested)
        await_child(nested);
    if (wants("--tools")) {
        CHECK(system("uname > /dev/null"));
        become_uname();
    }
    if (wants("--exec"))
        become_leaker();
    _exit(0);
}

static void start_epoch(pid_t *pids, long count) {
    for (long i = 0; i < count; i++)
        pids[i] = start_worker(wants("--nested"));
}

static void use_cuda(void) {
    void *block;
    CHECK(cudaMalloc(&block, BLOCK_BYTES));
    CHECK(cudaFree(block));
}

int main(int count_of_arguments, char **arguments) {
    argc = count_of_arguments, argv = arguments;
    if (wants("--leaker"))
        leak();
    long count = number_option(argc, argv, "--workers", 2), epochs = number_option(argc, argv, "--epochs", 1);
    workers = mmap(NULL, sizeof *workers, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(workers != MAP_FAILED && count <= MAX_WORKERS);
    memcpy(original_code, cudaMalloc, sizeof original_code);
    pid_t pids[MAX_WORKERS], early = 0;
    if (wants("--early") && !(early = fork()))
        leak();
    if (!wants("--late-context"))
        use_cuda();
    if (wants("--before")) {
        start_epoch(pids, count);
        while (__atomic_load_n(&workers->count, __ATOMIC_SEQ_CST) < count * (1 + wants("--nested")))
            sleep_us(1000);
    }
    workload_ready();

    if (wants("--late-context"))
        use_cuda();
    for (long epoch = 0; epoch < epochs; epoch++) {
        if (epoch || !wants("--before"))
            start_epoch(pids, count);
        for (long i = 0; i < count; i++)
            await_child(pids[i]);
    }
    if (wants("--tools"))
        run_in_child(become_uname);
    if (wants("--last-leaker"))
        run_in_child(become_leaker);
    if (early)
        await_child(early);
    printf("{\"block_bytes\":%zu,\"early\":%d,\"count\":%d,\"workers\":[", BLOCK_BYTES, early, workers->count);
    for (int i = 0; i < workers->count && i < MAX_NAMED; i++)
        printf("%s{\"pid\":%d,\"parent\":%d}", i ? "," : "", workers->named[i].pid, workers->named[i].parent);
    puts("]}");
    workload_done();
}
