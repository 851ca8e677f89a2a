rrun_folder(proto USES base PACKAGES libprotobuf-c libssl libzstd)

find_program(PROTOC_C protoc-c REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated/proto)
file(MAKE_DIRECTORY ${generated})
file(GLOB schemas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated}/\\1.pb-c.c" OUTPUT_VARIABLE sources)
list(TRANSFORM schemas REPLACE "(.*)\\.proto" "${generated}/\\1.pb-c.h" OUTPUT_VARIABLE headers)
add_custom_command(
    OUTPUT ${sources} ${headers}
    COMMAND ${PROTOC_C} --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --c_out=${generated} ${schemas}
    DEPENDS ${schemas})
target_sources(rrun_proto PRIVATE ${sources})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -w)
target_include_directories(rrun_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
