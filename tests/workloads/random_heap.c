/* Builds lists, trees and cycles of zeroed blocks, and holds each by its start, by an interior pointer, or not at all.
 *
 *   --seed N    chooses the structures
 *   --cycles    includes rings, and links back to an ancestor
 *
 * It prints nothing, so that its blocks are the only ones. */
#include "parts/leftovers.h"

enum { STRUCTURES = 60, LINKS = 3 };

struct node {
    void *links[LINKS];
};

static void *volatile held[STRUCTURES];
static uint64_t state;
static bool with_cycles;

static unsigned below(unsigned limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static struct node *new_node(void) {
    /* Every remainder occurs, so some blocks end in the header of the next chunk. A few are mapped on their own. */
    size_t bytes = sizeof(struct node) + (below(100) ? below(200) : 200000);
    struct node *node = below(2) ? calloc(1, bytes) : malloc(bytes);
    REQUIRE(node);
    explicit_bzero(node, bytes);
    return node;
}

static void *refer(struct node *node) { return (char *)node + (below(6) ? 0 : 1 + below(sizeof *node - 1)); }

static struct node *list(bool ring) {
    struct node *first = new_node(), *last = first;
    for (unsigned left = below(12); left; left--) {
        struct node *next = new_node();
        last->links[0] = refer(next);
        last = next;
    }
    last->links[0] = ring ? refer(first) : NULL;
    return first;
}

static struct node *tree(unsigned depth, struct node *parent) {
    struct node *node = new_node();
    for (int link = 0; link < LINKS; link++) {
        if (depth && below(3))
            node->links[link] = refer(tree(depth - 1, node));
        else if (with_cycles && parent && !below(4))
            node->links[link] = refer(parent);
        else if (!below(8))
            node->links[link] = malloc(0);
    }
    return node;
}

static FRAME void build(void) {
    struct node *tops[STRUCTURES];
    for (int i = 0; i < STRUCTURES; i++)
        tops[i] = below(2) ? tree(below(4), NULL) : list(with_cycles && below(2));
    for (int i = 0; i < STRUCTURES; i++) {
        /* Shares an earlier structure, which makes no cycle. */
        if (i && !below(5))
            tops[i]->links[LINKS - 1] = refer(tops[below(i)]);
        if (below(2))
            held[i] = refer(tops[i]);
    }
    /* A freed block still has its links. */
    for (int i = 0; i < STRUCTURES / 4; i++) {
        struct node *node = new_node();
        node->links[LINKS - 1] = tops[below(STRUCTURES)];
        USE(node);
        free(node);
    }
}

int main(int argc, char **argv) {
    state = number_option(argc, argv, "--seed", 1);
    with_cycles = has_flag(argc, argv, "--cycles");
    build();
    wipe();
    return 0;
}
