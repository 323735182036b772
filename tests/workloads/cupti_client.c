/* cupti_client [--subscribe LIBRARY]
 *
 * Initialises the driver, having first taken that CUPTI for itself. Prints:
 *
 *   status       what cuInit gave
 *   helper       whether gputrace's helper is mapped
 *   cupti        whether a CUPTI is
 *   descriptors  how many of them are sockets or memory files, other than the stand-in driver's device */
#include <dirent.h>
#include <dlfcn.h>
#include <unistd.h>

#include "workload.h"

static void on_call(void) {}

static const char *is_mapped(const char *name) {
    FILE *maps = fopen("/proc/self/maps", "r");
    bool found = false;
    for (char line[4096]; fgets(line, sizeof line, maps);)
        found |= !!strstr(line, name);
    fclose(maps);
    return found ? "true" : "false";
}

static int descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char target[256] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0)
            count += strstr(target, "socket:") || (strstr(target, "memfd:") && !strstr(target, "/dev/nvidia-uvm"));
    }
    closedir(folder);
    return count;
}

int main(int argc, char **argv) {
    int (*initialize)(unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
    REQUIRE(initialize);
    const char *cupti = text_option(argc, argv, "--subscribe", NULL);
    if (cupti) {
        int (*subscribe)(void **, void (*)(void), void *) = dlsym(dlopen(cupti, RTLD_NOW), "cuptiSubscribe");
        void *subscriber;
        CHECK(subscribe(&subscriber, on_call, NULL));
    }
    int status = initialize(0);
    printf("{\"status\":%d,\"helper\":%s,\"cupti\":%s,\"descriptors\":%d}\n", status, is_mapped("libgputrace-cupti.so"),
           is_mapped("libcupti.so"), descriptors());
}
