// nccl_rank RANK SIZE ALL_REDUCES BROADCASTS THEN: one rank of a job on the stand-in for NCCL.
//
// It launches that many collectives in communicator 0xa11, which has every rank, and two all-reduces in 0xb00 + RANK / 2,
// which has a pair. It prints `ready`, and then does what THEN says:
//   wait     reads its input until that ends
//   run      launches an all-reduce every millisecond
//   compute  spins
//   fork     waits, having forked a worker before the first collective
//   corrupt  waits, having overwritten the start of the pair's communicator
//   forked   waits, having done everything in a forked child

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *standinCreate(uint64_t hash, int rank, int size);
void standinLaunch(void *comm, bool is_broadcast);

__attribute__((noinline)) static void wait_for_input(void) {
    while (getchar() != EOF) {}
    exit(0);
}

int main(int argc, char **argv) {
    if (argc != 6) return 2;
    int rank = atoi(argv[1]);
    const char *then = argv[5];
    if (!strcmp(then, "forked") && fork() != 0) wait_for_input();
    void *world = standinCreate(0xa11, rank, atoi(argv[2])), *pair = standinCreate(0xb00 + rank / 2, rank % 2, 2);
    if (!strcmp(then, "fork") && fork() == 0) wait_for_input();
    for (int i = 0; i < atoi(argv[3]); i++) standinLaunch(world, false);
    for (int i = 0; i < atoi(argv[4]); i++) standinLaunch(world, true);
    for (int i = 0; i < 2; i++) standinLaunch(pair, false);
    if (!strcmp(then, "corrupt")) memset(pair, 0xff, 8);
    puts("ready");
    fflush(stdout);
    while (!strcmp(then, "run")) {
        standinLaunch(world, false);
        usleep(1000);
    }
    for (volatile bool spins = !strcmp(then, "compute"); spins;) {}
    wait_for_input();
}
