/* Transposes a square matrix. */
#include "device.h"

#include <stdio.h>

enum {
    SIDE = 64
};

static const char source[] = "kernel void run(global const int *in, global int *out) {"
                             "    size_t row = get_global_id(0), side = get_global_size(0);"
                             "    for (size_t column = 0; column < side; column++)"
                             "        out[column * side + row] = in[row * side + column];"
                             "}";

int main(void)
{
    static int before[SIDE * SIDE], after[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        before[i] = i;

    device_open();
    cl_mem output = device_upload(after, sizeof after);
    device_run(source, SIDE, device_upload(before, sizeof before), output);
    device_download(output, after, sizeof after);
    for (int i = 0; i < SIDE * SIDE; i++) {
        if (after[i] != before[i % SIDE * SIDE + i / SIDE]) {
            fprintf(stderr, "row %d, column %d is wrong\n", i / SIDE, i % SIDE);
            return 1;
        }
    }
    return 0;
}
