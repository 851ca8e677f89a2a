/* The OpenCL set-up that the tests share. Any OpenCL error fails the test. */
#pragma once

#include <CL/cl.h>

/* Opens a GPU, or else any device, and prints its name. */
void device_open(void);
cl_mem device_upload(const void *data, size_t size_bytes);
void device_download(cl_mem buffer, void *data, size_t size_bytes);
/* Builds the kernel named "run", and runs it on two buffers. */
void device_run(const char *source, size_t work_items, cl_mem input, cl_mem output);
