rrun_folder(base PACKAGES libcrypto libevent_core libelf LIBRARIES unistring)
target_link_libraries(rrun_base PUBLIC pthread)
target_compile_definitions(rrun_base PRIVATE
    RRUN_STRICT_LOOP=$<OR:$<BOOL:${RRUN_STRICT_LOOP}>,$<BOOL:${RRUN_SANITIZE}>>)
