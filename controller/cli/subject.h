/* What hunt and bisect share: from the call's operands to a subject, its hosts and its results. */
#pragma once

#include "controller/cli/call.h"
#include "controller/debug/subject.h"

/* Takes the addresses, and gives the exit status. */
typedef int subject_action(void *context, struct subject *subject, struct addresses *addresses,
                           struct results *results);

/* Settings that hold only the images and drivers that the subject is to run with. */
struct plan_settings call_subject_layers(const struct call *call);
/* Prepares the program or recorded job that the operands name, hands it to `act`, and closes the
 * results. Gives what a command's run() does. */
int call_run_subject(const struct call *call, subject_action *act, void *context,
                     struct error *err);
