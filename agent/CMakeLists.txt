rrun_folder(agent USES proto sandbox base PACKAGES fuse3 libzstd)
rrun_program(rrun-agent agent ${RRUN_STATIC_AGENT})

# The agent carries this program inside itself. It is never sanitized, as it loads a vendor's driver.
set(probe ${CMAKE_CURRENT_BINARY_DIR}/opencl-probe)
add_executable(opencl-probe devices/probe/main.c)
set_target_properties(opencl-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(opencl-probe PRIVATE rrun_warnings ${CMAKE_DL_LIBS})
target_link_options(opencl-probe PRIVATE -s)
add_dependencies(rrun_agent opencl-probe)
set_source_files_properties(devices/opencl.c PROPERTIES
    COMPILE_DEFINITIONS OPENCL_PROBE_PATH="${probe}" OBJECT_DEPENDS ${probe})
