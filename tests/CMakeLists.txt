# Unit tests, the programs that scenarios run, and the scenarios: all found by their file names.

pkg_check_modules(cmocka IMPORTED_TARGET cmocka)
find_program(RRUN_PYTHON python3 HINTS /usr/bin DOC "A Python 3 that has pytest")
if(NOT cmocka_FOUND OR NOT RRUN_PYTHON)
    message(STATUS "Not building the tests: they need cmocka and Python 3")
    return()
endif()
set(reports ${CMAKE_CURRENT_BINARY_DIR}/reports)
file(MAKE_DIRECTORY ${reports})

# A unit test links the folders whose headers it includes.
file(GLOB units CONFIGURE_DEPENDS unit/test_*.c)
foreach(source IN LISTS units)
    cmake_path(GET source STEM name)
    file(STRINGS ${source} folders REGEX "^#include \"(controller|agent|sandbox|proto)/")
    list(TRANSFORM folders REPLACE "^#include \"([a-z]+)/.*" "rrun_\\1")
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${folders} rrun_base PkgConfig::cmocka m)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY unit)
    add_test(NAME unit/${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(unit/${name} PROPERTIES LABELS unit TIMEOUT 120)
endforeach()

foreach(program IN ITEMS rrun rrun-agent)
    add_test(NAME structure/${program} COMMAND_EXPAND_LISTS
        COMMAND ${RRUN_PYTHON} ${PROJECT_SOURCE_DIR}/cmake/check_structure.py
            ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${${program}_objects})
    set_tests_properties(structure/${program} PROPERTIES LABELS structure)
endforeach()

# These stand for users' tests, so they get neither sanitizers nor hardening.
file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source IN LISTS programs)
    cmake_path(GET source STEM name)
    if(name MATCHES "^lib")
        add_library(program_${name} SHARED ${source})
    else()
        add_executable(program_${name} ${source})
    endif()
    target_link_libraries(program_${name} PRIVATE rrun_warnings pthread m ${CMAKE_DL_LIBS})
    target_compile_options(program_${name} PRIVATE -O0 -g)
    set_target_properties(program_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
        RUNTIME_OUTPUT_DIRECTORY programs LIBRARY_OUTPUT_DIRECTORY programs)
endforeach()

add_subdirectory(fuzz)

file(GLOB areas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} scenarios/*/test_*.py)
list(TRANSFORM areas REPLACE "^scenarios/([^/]+)/.*" "\\1")
list(REMOVE_DUPLICATES areas)
foreach(area IN LISTS areas)
    add_test(NAME scenarios/${area} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        COMMAND ${RRUN_PYTHON} -B -m pytest scenarios/${area} --junitxml=${reports}/${area}.xml)
    set_tests_properties(scenarios/${area} PROPERTIES
        LABELS scenario TIMEOUT 900 COST 100 ENVIRONMENT RRUN_BUILD=${PROJECT_BINARY_DIR})
endforeach()

# These areas depend least on how the programs were built. To stay short, ./dev test runs them only
# in the sanitized build, and in the optimised one just those of their scenarios that cannot run there.
set(once chaos drivers evidence files hosts images lab landlock limits paths program reports stalls suite
    why)
list(TRANSFORM once PREPEND scenarios/)
set_property(TEST ${once} APPEND PROPERTY LABELS once)
if(NOT RRUN_SANITIZE)
    add_test(NAME scenarios/unsanitized WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        COMMAND ${RRUN_PYTHON} -B -m pytest ${once} -m unsanitized
            --junitxml=${reports}/unsanitized.xml)
    set_tests_properties(scenarios/unsanitized PROPERTIES
        LABELS scenario TIMEOUT 900 COST 100 ENVIRONMENT RRUN_BUILD=${PROJECT_BINARY_DIR})
endif()

# The longest start first.
set_tests_properties(scenarios/project scenarios/program scenarios/hosts scenarios/suite
    PROPERTIES COST 200)
set_tests_properties(scenarios/files scenarios/sandbox PROPERTIES COST 150)
