/* Turns the sandbox's crash report into messages, which borrow its text. */
#pragma once

#include "proto/message.h"
#include "sandbox/crash/report.h"

/* Adds what the sandbox saw of crashes and of a timeout. */
void crashes_describe(const struct crash_report *report, Rrun__Evidence *evidence,
                      struct arena *arena);
