/* Loads the CUPTI that goes with the target. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cupti.h"
#include "ring.h"

#define COUNT(array) (sizeof array / sizeof *array)

static const struct release {
    int major;
    const char *runtime, *cupti;
} releases[] = {
    {13, "libcudart.so.13", "libcupti.so.13"},
    {12, "libcudart.so.12", "libcupti.so.12"},
    {11, "libcudart.so.11", "libcupti.so.11.8"},
};

struct search {
    const char *prefix;
    char path[PATH_MAX];
};

static int match_library(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    const char *file = library->dlpi_name ? strrchr(library->dlpi_name, '/') : NULL;
    if (!file || strncmp(file + 1, search->prefix, strlen(search->prefix)))
        return 0;
    snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
    return 1;
}

static void *open_library(const char *path) { return dlopen(path, RTLD_NOW | RTLD_LOCAL); }

/* From the folder of a runtime: as conda and CUDA 13's wheels, CUDA 12's wheels, and the toolkit lay it out. */
static void *open_near(const char *folder, const char *file) {
    static const char *const ways[] = {"", "../../cuda_cupti/lib/", "../extras/CUPTI/lib64/",
                                       "../../../extras/CUPTI/lib64/"};
    void *library = NULL;
    for (size_t i = 0; i < COUNT(ways) && !library; i++) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s%s", folder, ways[i], file) < (int)sizeof path)
            library = open_library(path);
    }
    return library;
}

/* CUPTI does not work with a driver of an older major release. */
static int driver_major(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*get_version)(int *) = driver ? dlsym(driver, "cuDriverGetVersion") : NULL, version = 0;
    return get_version && !get_version(&version) && version ? version / 1000 : INT_MAX;
}

static void *search_for_cupti(void) {
    struct search search = {.prefix = "libcupti.so"};
    /* Two copies of CUPTI in one process fight over the driver. */
    void *library = dl_iterate_phdr(match_library, &search) ? open_library(search.path) : NULL;
    for (size_t i = 0; i < COUNT(releases) && !library; i++) {
        search.prefix = releases[i].runtime;
        if (dl_iterate_phdr(match_library, &search)) {
            *strrchr(search.path, '/') = 0;
            library = open_near(search.path, releases[i].cupti) ?: open_library(releases[i].cupti);
        }
    }
    int newest = library ? 0 : driver_major();
    for (size_t i = 0; i < COUNT(releases) && !library; i++)
        if (releases[i].major <= newest)
            library = open_library(releases[i].cupti) ?: open_near("/usr/local/cuda/lib64", releases[i].cupti);
    return library;
}

int find_cupti(struct cupti *cupti) {
    const char *given = getenv("GPUTRACE_CUPTI_LIB");
    void *library = given ? open_library(given) : search_for_cupti();
    const char *error = dlerror();
    if (!library) {
        ring_say(FAILED, "CUPTI is missing (%s). Name a libcupti.so with --cupti-lib",
                 given && error ? error : "it is neither beside the CUDA runtime nor on the library path");
        return 0;
    }
#define LOOK_UP(name, parameters)                                                                                      \
    if (!(cupti->name = dlsym(library, "cupti" #name))) {                                                              \
        ring_say(FAILED, "%s. It takes the CUPTI of CUDA 11.8 to 13", dlerror() ?: "cupti" #name " is missing");       \
        return 0;                                                                                                      \
    }
    CUPTI_FUNCTIONS(LOOK_UP)
#define IS_FOUND(name, parameters) && (cupti->name = dlsym(library, "cupti" #name))
    cupti->has_sharing_functions = 1 CUPTI_SHARING_FUNCTIONS(IS_FOUND);
    /* The target must not find the error of a failed look-up. */
    dlerror();
    return 1;
}
