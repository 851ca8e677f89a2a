/* Stands in for a GPU driver. Its variables choose how it goes wrong. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

int driver_submit(void);

static const int *volatile bindless_heap;

static int is_set(const char *name)
{
    const char *value = getenv(name);
    return value && strcmp(value, "1") == 0;
}

/* In DRIVER_RACE calls of 100, and always if that is not set. */
static int loses_the_race(void)
{
    const char *percent = getenv("DRIVER_RACE");
    unsigned roll = 0;
    return !percent ||
           (getrandom(&roll, sizeof roll, 0) > 0 && roll % 100 < strtoul(percent, NULL, 10));
}

static int read_descriptor(void)
{
    return bindless_heap[4];
}

static void release_heaps(void)
{
    fputs("driver: a heap is still in use\n", stderr);
    abort();
}

int driver_submit(void)
{
    if (is_set("DRIVER_LEAK"))
        atexit(release_heaps);
    if (is_set("UseBindlessMode") && is_set("EnableDirectSubmission") && loses_the_race())
        return read_descriptor();
    return 0;
}
