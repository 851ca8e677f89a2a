# A toolchain file for arm64, with Debian's cross compiler. CMAKE_SYSROOT names a folder that
# deploy/packaging/unpack-arm64 has filled.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)

set(sysroot_libraries ${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu)
# The compiler brings a glibc of its own, which gets no security updates.
set(CMAKE_EXE_LINKER_FLAGS_INIT -B${sysroot_libraries})
set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${sysroot_libraries}/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
