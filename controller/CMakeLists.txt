rrun_folder(controller USES proto base PACKAGES libssh2 jansson sqlite3 libzstd libpcre2-8)
rrun_program(rrun controller ${RRUN_STATIC_CONTROLLER})

# Each file in cli/commands/ is one command. commands.c makes the table from this list.
file(GLOB command_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cli/commands cli/commands/*.c)
list(TRANSFORM command_files REPLACE "(.*)\\.c" "COMMAND(\\1)\n")
string(JOIN "" command_list ${command_files})
set(generated ${PROJECT_BINARY_DIR}/generated/controller)
file(CONFIGURE OUTPUT ${generated}/command_list.h CONTENT "${command_list}")
