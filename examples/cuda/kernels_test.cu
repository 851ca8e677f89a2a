// A suite in which starting the GPU costs far more than any one case: what --batch is for.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace
{

using Kernel = void (*)(const unsigned *in, unsigned *out, int count);
constexpr int block_size = 128, bins = 16;

__device__ int place()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__global__ void scale(const unsigned *in, unsigned *out, int count)
{
    if (place() < count)
        out[place()] = 3 * in[place()];
}

__global__ void reverse(const unsigned *in, unsigned *out, int count)
{
    if (place() < count)
        out[count - 1 - place()] = in[place()];
}

__global__ void difference(const unsigned *in, unsigned *out, int count)
{
    if (place() < count)
        out[place()] = in[place()] - (place() ? in[place() - 1] : 0);
}

__global__ void sum(const unsigned *in, unsigned *out, int count)
{
    __shared__ unsigned partial[block_size];
    partial[threadIdx.x] = place() < count ? in[place()] : 0;
    for (int stride = block_size / 2; stride; stride /= 2) {
        __syncthreads();
        if (threadIdx.x < stride)
            partial[threadIdx.x] += partial[threadIdx.x + stride];
    }
    if (threadIdx.x == 0)
        atomicAdd(out, partial[0]);
}

__global__ void histogram(const unsigned *in, unsigned *out, int count)
{
    if (place() < count)
        atomicAdd(&out[in[place()] % bins], 1);
}

class Kernels : public testing::TestWithParam<int>
{
  protected:
    std::vector<unsigned> input, expected;

    void SetUp() override
    {
        for (int i = 0; i < GetParam(); i++)
            input.push_back(i * 2654435761U >> 7);
    }

    void check(Kernel kernel)
    {
        std::vector<unsigned> actual(expected.size());
        size_t in_bytes = input.size() * sizeof(unsigned);
        size_t out_bytes = actual.size() * sizeof(unsigned);
        unsigned *memory;
        ASSERT_EQ(cudaMalloc(&memory, in_bytes + out_bytes), cudaSuccess);
        unsigned *out = memory + input.size();
        EXPECT_EQ(cudaMemcpy(memory, input.data(), in_bytes, cudaMemcpyDefault), cudaSuccess);
        EXPECT_EQ(cudaMemset(out, 0, out_bytes), cudaSuccess);
        kernel<<<(GetParam() + block_size - 1) / block_size, block_size>>>(memory, out, GetParam());
        EXPECT_EQ(cudaMemcpy(actual.data(), out, out_bytes, cudaMemcpyDefault), cudaSuccess);
        EXPECT_EQ(cudaFree(memory), cudaSuccess);
        EXPECT_EQ(actual, expected);
    }
};

TEST_P(Kernels, Scale)
{
    for (unsigned value : input)
        expected.push_back(3 * value);
    check(scale);
}

TEST_P(Kernels, Reverse)
{
    expected.assign(input.rbegin(), input.rend());
    check(reverse);
}

TEST_P(Kernels, Difference)
{
    std::adjacent_difference(input.begin(), input.end(), std::back_inserter(expected));
    check(difference);
}

TEST_P(Kernels, Sum)
{
    expected = { std::accumulate(input.begin(), input.end(), 0U) };
    check(sum);
}

TEST_P(Kernels, Histogram)
{
    expected.resize(bins);
    for (unsigned value : input)
        expected[value % bins]++;
    check(histogram);
}

INSTANTIATE_TEST_SUITE_P(Sizes, Kernels, testing::Range(1, 64 * 257, 257));

// With these, "the same verdicts as ctest" means more than "all passed".
TEST(Intended, Failure)
{
    void *memory;
    EXPECT_EQ(cudaMalloc(&memory, SIZE_MAX / 2), cudaSuccess);
}

TEST(Intended, Skip)
{
    GTEST_SKIP() << "shows how a skip is reported";
}

} // namespace
