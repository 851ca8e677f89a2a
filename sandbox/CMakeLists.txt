rrun_folder(sandbox USES base PACKAGES libseccomp libdw libzstd zlib)
# supc++ is for the C++ demangler alone, which is plain C. A static libdw needs its decompressors.
target_link_libraries(rrun_sandbox PUBLIC supc++ ${sandbox_packages_STATIC_LIBRARIES})
