cmake_minimum_required(VERSION 3.22)
# The oldest that CUDA 13 takes, as PTX for any later card, and machine code for an H100.
set(CMAKE_CUDA_ARCHITECTURES "75-virtual;90-real" CACHE STRING "")
project(rrun_cuda LANGUAGES C CXX CUDA)

find_package(GTest REQUIRED)
find_package(Vulkan)
add_compile_options(-g -O2)
set(CMAKE_CUDA_STANDARD 17)

add_executable(kernels_test kernels_test.cu)
target_link_libraries(kernels_test PRIVATE GTest::gtest_main)
add_executable(probe probe.cu)
if(Vulkan_FOUND)
    add_executable(vulkan_fill vulkan_fill.c)
    target_link_libraries(vulkan_fill PRIVATE Vulkan::Vulkan)
endif()

enable_testing()
include(GoogleTest)
gtest_discover_tests(kernels_test)
