/* Questions on the caller's terminal, from a process that is not in the terminal's session. */
#pragma once

#include "controller/links/ssh/ssh.h"

/* The answer, or NULL if there is nobody to give one. Questions about several hosts take turns. */
char *prompt_ask(const struct ssh_asker *asker, const char *question, bool is_secret);
void prompt_tell(const struct ssh_asker *asker, const char *text);
/* Wipes an answer and frees it. */
void prompt_forget(char **answer);
#define auto_forget __attribute__((cleanup(prompt_forget)))

/* Sets the variables that make the system's ssh put its questions to the asker, or to nobody. */
void prompt_set_askpass(const struct ssh_asker *asker);
/* Gives false unless ssh has started this process for such a question. */
bool prompt_helper_main(int argc, char **argv, int *ret_status);
