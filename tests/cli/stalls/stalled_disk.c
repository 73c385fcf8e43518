/* Preloaded into the binary, this stands in for a disk that has stopped answering.
 *
 * The first write to a file whose path contains $STALL_AT creates the file `stalled`, and then
 * blocks until the file `recovered` exists. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_flag has_stalled = ATOMIC_FLAG_INIT;

ssize_t write(int descriptor, const void *bytes, size_t size) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    int is_chosen = readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("STALL_AT"));
    if (is_chosen && !atomic_flag_test_and_set(&has_stalled)) {
        close(creat("stalled", 0600));
        while (access("recovered", F_OK) != 0) {
            usleep(1000);
        }
    }
    return syscall(SYS_write, descriptor, bytes, size);
}
