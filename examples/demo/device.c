#include "device.h"

#include <stdio.h>
#include <stdlib.h>

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;

static void check(cl_int status, const char *step)
{
    if (status == CL_SUCCESS)
        return;
    fprintf(stderr, "cannot %s: OpenCL error %d\n", step, status);
    exit(1);
}

static cl_int find_device(cl_device_type type)
{
    cl_platform_id platforms[16];
    cl_uint count = 0;
    check(clGetPlatformIDs(16, platforms, &count), "list the platforms");
    for (cl_uint i = 0; i < count && i < 16; i++)
        if (clGetDeviceIDs(platforms[i], type, 1, &device, NULL) == CL_SUCCESS)
            return CL_SUCCESS;
    return CL_DEVICE_NOT_FOUND;
}

void device_open(void)
{
    if (find_device(CL_DEVICE_TYPE_GPU) != CL_SUCCESS)
        check(find_device(CL_DEVICE_TYPE_ALL), "find a device");
    char name[256];
    check(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL), "name the device");
    printf("device: %s\n", name);

    cl_int status;
    context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "make a context");
    queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "make a queue");
}

cl_mem device_upload(const void *data, size_t size_bytes)
{
    cl_int status;
    cl_mem buffer =
        clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size_bytes, (void *)data, &status);
    check(status, "make a buffer");
    return buffer;
}

void device_download(cl_mem buffer, void *data, size_t size_bytes)
{
    check(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size_bytes, data, 0, NULL, NULL),
          "read a buffer");
}

void device_run(const char *source, size_t work_items, cl_mem input, cl_mem output)
{
    cl_int status;
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    check(status, "make a program");
    check(clBuildProgram(program, 1, &device, "", NULL, NULL), "build the program");
    cl_kernel kernel = clCreateKernel(program, "run", &status);
    check(status, "find the kernel");
    check(clSetKernelArg(kernel, 0, sizeof input, &input), "pass the input");
    check(clSetKernelArg(kernel, 1, sizeof output, &output), "pass the output");
    check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &work_items, NULL, 0, NULL, NULL),
          "start the kernel");
    check(clFinish(queue), "run the kernel");
    clReleaseKernel(kernel);
    clReleaseProgram(program);
}
