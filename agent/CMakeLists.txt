# The agent's floors. Each uses only those above it, and tells the ones below by callback.
rrun_folder(agent/config USES proto base)
rrun_folder(agent/devices USES agent/config)
rrun_folder(agent/cache USES proto base)
rrun_folder(agent/queue USES agent/devices)
rrun_folder(agent/policy USES agent/queue)
rrun_folder(agent/trees USES agent/cache)
rrun_folder(agent/records USES agent/trees agent/devices sandbox)
rrun_folder(agent/demand USES agent/trees sandbox PACKAGES fuse3)
rrun_folder(agent/jit USES agent/records)
rrun_folder(agent/jobs USES agent/jit agent/demand agent/records agent/policy)
rrun_folder(agent/server USES agent/jobs)
rrun_folder(agent USES agent/server)
rrun_program(rrun-agent agent ${RRUN_STATIC_AGENT})

# The agent carries these programs inside itself. They are never sanitized, as they load a vendor's
# driver.
foreach(library IN ITEMS nvml opencl)
    add_executable(${library}-probe devices/probe/${library}.c)
    set_target_properties(${library}-probe PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(${library}-probe PRIVATE rrun_warnings ${CMAKE_DL_LIBS})
    target_link_options(${library}-probe PRIVATE -s)
    add_dependencies(rrun_agent_devices ${library}-probe)
    set_property(SOURCE devices/probe.c APPEND PROPERTY
        OBJECT_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/${library}-probe)
endforeach()
set_property(SOURCE devices/probe.c PROPERTY
    COMPILE_DEFINITIONS PROBE_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
