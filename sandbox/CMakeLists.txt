rrun_folder(sandbox USES base PACKAGES libseccomp)
