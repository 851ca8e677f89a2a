/* Hands the driver a pointer to nowhere. It crashes inside the driver with its output still in
 * libc's buffer, so a plain CI log would show nothing but "exit -11". */
#include "device.h"

#include <stdio.h>

int main(void)
{
    static int values[1024];
    device_open();
    cl_mem buffer = device_upload(values, sizeof values);
    printf("reading the results back\n");
    device_download(buffer, (void *)0x1000, sizeof values);
    return 0;
}
