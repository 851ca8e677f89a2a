/* saxpy COUNT: y = 2x + y. */
#include "device.h"

#include <stdio.h>
#include <stdlib.h>

static const char source[] = "kernel void run(global const float *x, global float *y) {"
                             "    y[get_global_id(0)] += 2 * x[get_global_id(0)];"
                             "}";

int main(int argc, char **argv)
{
    size_t count = argc > 1 ? strtoul(argv[1], NULL, 10) : 1024, size_bytes = count * sizeof(float);
    float *values = malloc(size_bytes);
    for (size_t i = 0; i < count; i++)
        values[i] = i % 1000;

    device_open();
    cl_mem y = device_upload(values, size_bytes);
    device_run(source, count, device_upload(values, size_bytes), y);
    device_download(y, values, size_bytes);
    for (size_t i = 0; i < count; i++) {
        if (values[i] != 3 * (i % 1000)) {
            fprintf(stderr, "y[%zu] is %g, not %zu\n", i, values[i], 3 * (i % 1000));
            return 1;
        }
    }
    free(values);
    return 0;
}
