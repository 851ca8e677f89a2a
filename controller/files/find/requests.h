/* A runner's Needs and Lookups. Nothing in them is trusted. */
#pragma once

#include "controller/files/find/supplier.h"

int requests_on_frame(struct supplier *supplier, const struct frame *frame, struct error *err);
/* Works for a moment on the Lookups that wait for a digest. */
void requests_digest_some(struct supplier *supplier);
/* Drops those that are about the tree. requests_send_more() then fills their places. */
void requests_drop(struct supplier *supplier, const struct offer *offer);
void requests_send_more(struct supplier *supplier);
