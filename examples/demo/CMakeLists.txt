cmake_minimum_required(VERSION 3.22)
project(rrun_demo LANGUAGES C)

find_package(OpenCL REQUIRED)
add_compile_options(-g -Wall -Wextra)

# A shared library, so that the demo has one for rrun to find and send.
add_library(device SHARED device.c)
target_compile_definitions(device PUBLIC CL_TARGET_OPENCL_VERSION=120)
target_link_libraries(device PUBLIC OpenCL::OpenCL)

foreach(name IN ITEMS saxpy transpose sum round_trip bad_read)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE device)
endforeach()
configure_file(tests.jsonl tests.jsonl COPYONLY)
