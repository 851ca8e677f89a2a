/* The lab's state as the protocol's messages, which live in `arena` and borrow from the agent. */
#pragma once

#include "agent/lab/lab.h"

Rrun__Device *status_of_device(const struct device *device, struct arena *arena);
Rrun__Availability *status_availability(const struct lab *lab, const struct peer *peer,
                                        struct arena *arena);
void status_fill(const struct lab *lab, const struct peer *peer, Rrun__LabReply *reply,
                 struct arena *arena);
void status_list_jobs(const struct lab *lab, Rrun__LabReply *reply, struct arena *arena);
unsigned status_count_tickets(const struct tickets *tickets, const struct user *user);
