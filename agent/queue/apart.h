/* Which jobs must not meet, by the `apart` rules that name them. Pure functions. */
#pragma once

#include "agent/devices/device.h"
#include "proto/message.h"

/* Of the devices that `other` holds, those that `own` must keep off. */
device_set apart_devices(const Rrun__Start *own, const Rrun__Start *other, device_set held,
                         const struct devices *devices);
/* For two jobs that take no device. */
bool apart_on_host(const Rrun__Start *own, const Rrun__Start *other);
