# What is installed beside the programs. Each program's files are a component of its name.

add_custom_target(programs DEPENDS rrun rrun-agent)

# The manual pages are the programs' own --help, so they need programs that run here.
if(NOT CMAKE_CROSSCOMPILING)
    foreach(program IN ITEMS rrun rrun-agent)
        set(pages ${PROJECT_BINARY_DIR}/man/${program})
        install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
            [[${CMAKE_CURRENT_SOURCE_DIR}/make-manual]] [[$<TARGET_FILE:${program}>]] [[${pages}]])"
            COMPONENT ${program})
        install(DIRECTORY ${pages}/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT ${program})
    endforeach()
endif()

set(data ${CMAKE_INSTALL_DATADIR})
install(FILES completions/rrun.bash RENAME rrun
    DESTINATION ${data}/bash-completion/completions COMPONENT rrun)
install(FILES completions/rrun.zsh RENAME _rrun
    DESTINATION ${data}/zsh/vendor-completions COMPONENT rrun)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs
    COMPONENT rrun OPTIONAL)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/SECURITY.md
    TYPE DOC COMPONENT rrun)

# The unit names the program without a folder, so it serves /usr and /usr/local alike.
install(FILES rrun-agent.service DESTINATION lib/systemd/system COMPONENT rrun-agent)
install(FILES rrun-agent.sysusers RENAME rrun-agent.conf
    DESTINATION lib/sysusers.d COMPONENT rrun-agent)
install(FILES rrun-agent.apparmor agent.conf DESTINATION ${data}/rrun COMPONENT rrun-agent)
