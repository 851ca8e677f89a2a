# How a source folder becomes a target, and how targets become programs.

find_package(PkgConfig REQUIRED)

add_library(rrun_warnings INTERFACE)
target_compile_definitions(rrun_warnings INTERFACE _GNU_SOURCE)
target_compile_options(rrun_warnings INTERFACE
    -Wall -Wextra -Wconversion -Wshadow -Wformat=2 -Wundef -Wvla -Wwrite-strings
    -Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers
    $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation> $<$<BOOL:${RRUN_WERROR}>:-Werror>)

add_library(rrun_flags INTERFACE)
target_link_libraries(rrun_flags INTERFACE rrun_warnings)
target_compile_definitions(rrun_flags INTERFACE RRUN_VERSION="${PROJECT_VERSION}")
target_compile_options(rrun_flags INTERFACE
    -fstack-protector-strong -ffunction-sections -fdata-sections -fno-semantic-interposition)
target_link_options(rrun_flags INTERFACE LINKER:--gc-sections,--as-needed,-z,relro,-z,now)
if(RRUN_SANITIZE)
    if(RRUN_SANITIZE STREQUAL "thread")
        set(sanitizers -fsanitize=thread)
        set(runtimes -static-libtsan)
    else()
        set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
        # As shared libraries, GCC's two runtimes cannot both write to a log file.
        set(runtimes -static-libasan -static-libubsan)
    endif()
    # A report needs only line numbers, and more would slow the build down.
    target_compile_options(rrun_flags INTERFACE ${sanitizers} -fno-omit-frame-pointer -O1 -g1)
    target_link_options(rrun_flags INTERFACE ${sanitizers} "$<$<C_COMPILER_ID:GNU>:${runtimes}>")
    string(SHA1 build_id ${PROJECT_BINARY_DIR})
    string(SUBSTRING ${build_id} 0 12 build_id)
    set(sanitizer_folder /var/tmp/rrun-sanitizer-${build_id})
elseif(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
    target_compile_options(rrun_flags INTERFACE -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()
# The tests' harness reads this.
file(CONFIGURE OUTPUT tests/sanitizer-folder CONTENT "${sanitizer_folder}")

# Compiles the given files in: page.js becomes `const char embedded_page_js[]`.
function(rrun_embed_texts target)
    foreach(text IN LISTS ARGN)
        cmake_path(GET text FILENAME file)
        string(MAKE_C_IDENTIFIER embedded_${file} symbol)
        file(READ ${text} bytes HEX)
        string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${bytes}")
        set(source ${PROJECT_BINARY_DIR}/generated/${symbol}.c)
        file(CONFIGURE OUTPUT ${source} CONTENT "const char ${symbol}[] = { ${bytes} 0 };\n")
        target_sources(${target} PRIVATE ${source})
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${text})
    endforeach()
endfunction()

# Makes a library from the C files in and below a folder, which is named from the top of the
# checkout: agent/cache becomes rrun_agent_cache. main.c is left out, and so are subfolders that are
# libraries already. The headers are reached through a link in a folder of their own, so that a
# folder can include only the headers of the folders that it USES, which must have been made before.
# PACKAGES are found with pkg-config, and LIBRARIES are those that have no file for it.
function(rrun_folder path)
    cmake_parse_arguments(PARSE_ARGV 1 folder "" "" "USES;PACKAGES;LIBRARIES")
    string(MAKE_C_IDENTIFIER ${path} name)
    set(root ${PROJECT_SOURCE_DIR}/${path})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS
        ${root}/*.c ${root}/*.html ${root}/*.css ${root}/*.js ${root}/*.sh ${root}/*.py)
    get_property(taken GLOBAL PROPERTY RRUN_SOURCES)
    list(REMOVE_ITEM sources ${taken} "")
    list(FILTER sources EXCLUDE REGEX "/main\\.c$")
    set_property(GLOBAL APPEND PROPERTY RRUN_SOURCES ${sources})
    set(texts ${sources})
    list(FILTER sources INCLUDE REGEX "\\.c$")
    list(FILTER texts EXCLUDE REGEX "\\.c$")
    add_library(rrun_${name} STATIC ${sources})
    rrun_embed_texts(rrun_${name} ${texts})

    set(headers ${PROJECT_BINARY_DIR}/include/${name})
    cmake_path(GET path PARENT_PATH parent)
    file(MAKE_DIRECTORY ${headers}/${parent})
    file(CREATE_LINK ${root} ${headers}/${path} SYMBOLIC)
    target_include_directories(rrun_${name} PUBLIC ${headers})

    if(folder_PACKAGES)
        pkg_check_modules(${name}_packages REQUIRED ${folder_PACKAGES})
    endif()
    foreach(library IN LISTS folder_LIBRARIES)
        find_library(${library}_library ${library} REQUIRED)
    endforeach()
    target_include_directories(rrun_${name} SYSTEM PUBLIC ${${name}_packages_INCLUDE_DIRS})
    target_link_directories(rrun_${name} PUBLIC ${${name}_packages_LIBRARY_DIRS})
    set(static_libraries rrun_${name} ${${name}_packages_STATIC_LIBRARIES} ${folder_LIBRARIES})
    set(objects $<TARGET_OBJECTS:rrun_${name}>)
    foreach(used IN LISTS folder_USES)
        string(MAKE_C_IDENTIFIER ${used} used)
        if(NOT TARGET rrun_${used})
            message(FATAL_ERROR "${path} may use only folders that are listed before it")
        endif()
        target_link_libraries(rrun_${name} PUBLIC rrun_${used})
        list(APPEND static_libraries ${${used}_static_libraries})
        list(APPEND objects ${${used}_objects})
    endforeach()
    list(REMOVE_DUPLICATES objects)
    set(${name}_objects ${objects} CACHE INTERNAL "")
    target_link_libraries(rrun_${name} PUBLIC rrun_flags ${${name}_packages_LIBRARIES}
        ${folder_LIBRARIES})
    # A static library must come after all that need it, so the last mention of each is kept.
    list(REVERSE static_libraries)
    list(REMOVE_DUPLICATES static_libraries)
    list(REVERSE static_libraries)
    set(${name}_static_libraries ${static_libraries} CACHE INTERNAL "")
endfunction()

# Packed relocations make a program start sooner, but a glibc before 2.36 cannot apply them.
include(CheckCSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
    set(CMAKE_REQUIRED_LINK_OPTIONS -pie -Wl,-z,pack-relative-relocs,--fatal-warnings)
    set(CMAKE_REQUIRED_FLAGS -fPIE)
    check_c_source_runs("int x, *volatile p = &x; int main(void) { return p != &x; }" HAVE_RELR)
    unset(CMAKE_REQUIRED_LINK_OPTIONS)
    unset(CMAKE_REQUIRED_FLAGS)
endif()

# Links the folder's libraries statically, and glibc too if `with_glibc` is true. The link map tells
# the packaging whose licences to ship.
function(rrun_link_statically program folder with_glibc)
    set(libraries ${${folder}_static_libraries})
    # Debian's libssh2.pc names this library, which libssh2 neither uses nor installs.
    if(NOT "gcrypt" IN_LIST libraries)
        list(REMOVE_ITEM libraries gpg-error)
    endif()
    # Static libraries do not bring their own dependencies along, so all are named, in order.
    target_link_libraries(${program} PRIVATE ${libraries})
    target_link_options(${program} PRIVATE LINKER:-Map=${PROJECT_BINARY_DIR}/${program}.map
        $<$<BOOL:${HAVE_RELR}>:LINKER:-z,pack-relative-relocs>)
    if(with_glibc)
        target_link_options(${program} PRIVATE -static-pie)
        return()
    endif()
    # The linker takes a library from the first folder that has it, and this one has only archives.
    set(archives ${PROJECT_BINARY_DIR}/archives/${program})
    file(MAKE_DIRECTORY ${archives})
    target_link_directories(${program} BEFORE PRIVATE ${archives})
    # Otherwise the loader would search that folder at each start, and the working folder too.
    set_target_properties(${program} PROPERTIES SKIP_BUILD_RPATH ON)
    list(FILTER libraries EXCLUDE REGEX "^(rrun_.*|c|dl|m|pthread|rt)$")
    foreach(library IN LISTS libraries)
        find_library(${library}_archive lib${library}.a)
        if(${library}_archive)
            file(CREATE_LINK ${${library}_archive} ${archives}/lib${library}.a SYMBOLIC)
        endif()
    endforeach()
endfunction()

# Makes and installs a program from the current folder's main.c. The target PROGRAM-static, which
# is built only on request, leaves a static one in static/.
function(rrun_program program folder static)
    add_executable(${program} main.c)
    target_link_libraries(${program} PRIVATE rrun_${folder})
    install(TARGETS ${program} COMPONENT ${program})
    # All of its own object files, for cmake/check_structure.py.
    set(${program}_objects $<TARGET_OBJECTS:${program}> ${${folder}_objects} CACHE INTERNAL "")
    if(RRUN_SANITIZE)
        target_sources(${program} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/sanitizer_options.c)
        target_compile_definitions(${program} PRIVATE SANITIZER_FOLDER="${sanitizer_folder}")
        if(RRUN_STATIC_LIBRARIES)
            rrun_link_statically(${program} ${folder} OFF)
        endif()
        return()
    endif()
    if(static OR RRUN_STATIC_LIBRARIES)
        rrun_link_statically(${program} ${folder} ${static})
    endif()
    add_executable(${program}-static EXCLUDE_FROM_ALL main.c)
    target_link_libraries(${program}-static PRIVATE rrun_${folder})
    rrun_link_statically(${program}-static ${folder} ON)
    set_target_properties(${program}-static PROPERTIES
        OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/static)
endfunction()
