// probe MODE: one small use or misuse of a GPU. None of them hangs the device.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

static void check(cudaError_t status)
{
    if (status == cudaSuccess)
        return;
    fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
    exit(1);
}

static float *allocate(size_t size_bytes)
{
    float *memory;
    check(cudaMalloc(&memory, size_bytes));
    check(cudaMemset(memory, 0, size_bytes));
    return memory;
}

__global__ void multiply_add(float *values, int rounds)
{
    float *value = &values[blockIdx.x * blockDim.x + threadIdx.x], x = *value;
    for (int i = 0; i < rounds; i++)
        x = x * 0.5F + 1;
    *value = x;
}

static void compute()
{
    float *values = allocate(256 * sizeof(float)), last;
    multiply_add<<<1, 256>>>(values, 2);
    check(cudaMemcpy(&last, values + 255, sizeof last, cudaMemcpyDefault));
    puts(last == 1.5F ? "right" : "wrong");
    exit(last != 1.5F);
}

template <typename Step> static void print_rate(const char *name, double work, int steps, Step step)
{
    step();
    check(cudaDeviceSynchronize());
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < steps; i++)
        step();
    check(cudaDeviceSynchronize());
    std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    printf("%s=%f\n", name, work * steps / time.count());
}

static void throughput()
{
    constexpr size_t size_bytes = 256 << 20, count = size_bytes / sizeof(float);
    constexpr double size_gb = size_bytes / 1e9;
    float *a = allocate(size_bytes), *b = allocate(size_bytes), *host;
    check(cudaMallocHost(&host, size_bytes));
    auto copy = [](float *to, float *from) {
        return [=] { check(cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault)); };
    };
    print_rate("Kernel, GFLOP/s", count * 2 * 1024 / 1e9, 100,
               [=] { multiply_add<<<count / 256, 256>>>(a, 1024); });
    print_rate("Copy on the device, GB/s", size_gb, 1000, copy(b, a));
    print_rate("Copy to the device, GB/s", size_gb, 40, copy(a, host));
    print_rate("Copy from the device, GB/s", size_gb, 40, copy(host, a));
}

static void count_devices()
{
    int count;
    printf("%d\n", cudaGetDeviceCount(&count) == cudaSuccess ? count : 0);
}

static void illegal_access()
{
    multiply_add<<<1, 32>>>(nullptr, 1);
    check(cudaDeviceSynchronize());
}

__attribute__((noinline)) static void read_device_pointer()
{
    volatile float *values = allocate(4096);
    printf("about to read\n");
    printf("%f\n", values[0]);
}

static void hold_memory()
{
    allocate(size_t{ 2 } << 30);
    puts("holding");
    fflush(stdout);
    pause();
}

static void print_free_memory()
{
    size_t free_bytes, total_bytes;
    check(cudaMemGetInfo(&free_bytes, &total_bytes));
    printf("%zu\n", free_bytes >> 20);
}

static void use_host_memory()
{
    allocate(4096);
    for (int i = 0; i < 64; i++) {
        void *volatile block = malloc(64 << 20);
        memset(block, 1, 64 << 20);
    }
    sleep(2);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)();
    } modes[] = { { "compute", compute },           { "throughput", throughput },
                  { "count", count_devices },       { "illegal", illegal_access },
                  { "crash", read_device_pointer }, { "hold", hold_memory },
                  { "free", print_free_memory },    { "host-memory", use_host_memory } };
    for (const auto &mode : modes) {
        if (argc == 2 && strcmp(argv[1], mode.name) == 0) {
            mode.run();
            return 0;
        }
    }
    fputs("usage: probe MODE, which is one of:", stderr);
    for (const auto &mode : modes)
        fprintf(stderr, " %s", mode.name);
    fputs("\n", stderr);
    return 2;
}
