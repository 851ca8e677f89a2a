rrun_folder(base PACKAGES libcrypto libevent_core libelf)
