/* The caller's terminal, while a program has one of its own on the runner. */
#pragma once

#include "proto/message.h"

/* 24 by 80 if there is no terminal. */
Rrun__Resize terminal_size(void);
/* Hands every key to the runner, Ctrl-C too. Does nothing unless stdin is a terminal. */
void terminal_make_raw(void);
void terminal_restore(void);
