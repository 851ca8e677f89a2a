# One program with the agent's targets, and one with the controller's. They are fuzzers in the build
# that ./run makes, and in any other build they replay the corpus.

set(shared fuzz.c)
if(CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
    add_link_options(-fsanitize=fuzzer)
else()
    list(APPEND shared replay.c)
endif()
foreach(side agent controller)
    file(GLOB sources CONFIGURE_DEPENDS ${side}/*.c)
    add_executable(fuzz_${side} ${shared} ${sources})
    target_link_libraries(fuzz_${side} PRIVATE rrun_${side} m)
    set_target_properties(fuzz_${side} PROPERTIES RUNTIME_OUTPUT_DIRECTORY .)
endforeach()
# agent/gpus.c answers in place of the NVML helper.
target_link_options(fuzz_agent PRIVATE -Wl,--wrap=process_spawn_as)

file(GLOB corpora CONFIGURE_DEPENDS corpus/*)
foreach(corpus IN LISTS corpora)
    cmake_path(GET corpus FILENAME target)
    set(side controller)
    if(target MATCHES "^agent")
        set(side agent)
    endif()
    add_test(NAME fuzz/${target} COMMAND fuzz_${side} --target=${target} ${corpus})
    set_tests_properties(fuzz/${target} PROPERTIES LABELS unit TIMEOUT 120)
endforeach()
