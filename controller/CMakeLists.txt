# The controller's floors. Each uses only those above it, and tells the ones below by callback.
rrun_folder(controller/model USES proto base PACKAGES libpcre2-8)
rrun_folder(controller/links USES controller/model PACKAGES libssh2)
rrun_folder(controller/sources USES controller/model PACKAGES jansson)
rrun_folder(controller/results USES controller/model PACKAGES jansson sqlite3)
rrun_folder(controller/files/find USES proto base PACKAGES jansson)
rrun_folder(controller/files/return USES controller/files/find)
rrun_folder(controller/files/serve USES controller/files/return controller/links)
# libarchive's own file for pkg-config names libraries for formats that are not read here.
rrun_folder(controller/images USES controller/files/find PACKAGES jansson
    LIBRARIES archive zstd lzma bz2 z)
rrun_folder(controller/drivers USES controller/images)
rrun_folder(controller/plan USES controller/drivers controller/model)
rrun_folder(controller/dispatch USES controller/plan controller/files/serve)
rrun_folder(controller/attempt USES controller/dispatch controller/sources controller/results)
rrun_folder(controller/suite USES controller/attempt)
rrun_folder(controller/program USES controller/attempt)
rrun_folder(controller/debug USES controller/attempt)
rrun_folder(controller/lab USES controller/links controller/results)
rrun_folder(controller/pki USES proto base)
# The top floor, cli/.
rrun_folder(controller
    USES controller/suite controller/program controller/debug controller/lab controller/pki)
rrun_program(rrun controller ${RRUN_STATIC_CONTROLLER})

# 'rrun install' puts the packages' service files on a runner.
set(service_files rrun-agent.service rrun-agent.sysusers rrun-agent.apparmor agent.conf)
list(TRANSFORM service_files PREPEND ${PROJECT_SOURCE_DIR}/deploy/packaging/)
rrun_embed_texts(rrun_controller_links ${service_files})

# Each file in cli/commands/ is one command. commands.c makes the table from this list.
file(GLOB command_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cli/commands cli/commands/*.c)
list(TRANSFORM command_files REPLACE "(.*)\\.c" "COMMAND(\\1)\n")
string(JOIN "" command_list ${command_files})
set(generated ${PROJECT_BINARY_DIR}/generated/controller)
file(CONFIGURE OUTPUT ${generated}/command_list.h CONTENT "${command_list}")
