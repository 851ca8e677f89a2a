cmake_minimum_required(VERSION 3.22)
project(rrun VERSION 0.1.0 LANGUAGES C)

option(RRUN_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(RRUN_WERROR "Treat warnings as errors" OFF)
option(RRUN_STATIC_AGENT "Link rrun-agent statically, so that it runs on any Linux host" ON)
option(RRUN_STATIC_CONTROLLER "Link rrun statically too" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(GNUInstallDirs)
include(cmake/Folders.cmake)

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(sandbox)
add_subdirectory(agent)
add_subdirectory(controller)

include(CTest)
if(BUILD_TESTING)
    add_subdirectory(tests)
endif()
