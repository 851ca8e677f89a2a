/* sum COUNT: adds 1 to COUNT up. The kernel's total has 32 bits, so a large COUNT fails. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>

static const char source[] = "kernel void run(global const uint *terms, global uint *total) {"
                             "    atomic_add(total, terms[get_global_id(0)]);"
                             "}";

int main(int argc, char **argv)
{
    size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : 1024, expected = count * (count + 1) / 2;
    cl_uint *terms = malloc(count * sizeof *terms), total = 0;
    for (size_t i = 0; i < count; i++)
        terms[i] = i + 1;

    device_open();
    cl_mem output = device_upload(&total, sizeof total);
    device_run(source, count, device_upload(terms, count * sizeof *terms), output);
    device_download(output, &total, sizeof total);
    free(terms);
    if (total != expected)
        fprintf(stderr, "the sum is %u, not %zu\n", total, expected);
    return total != expected;
}
