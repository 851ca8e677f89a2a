/* Reads what Linux and the drivers show of a GPU in sys/ and proc/. */
#pragma once

#include "agent/devices/device.h"

#define PCI_DEVICES "/sys/bus/pci/devices"

struct pci_device {
    const char *root, *address;
    char *folder; /* in sysfs */
    unsigned product;
};

/* These join `folder` and `name` as they are. What cannot be read gives NULL, or no names.
 * A list has 2 before 10. */
char *sysfs_read(const char *folder, const char *name);
void sysfs_list(const char *folder, const char *name, struct strings *names);
bool sysfs_has(const char *folder, const char *name);
/* Whether that kernel driver has the PCI device whose folder this is. */
bool sysfs_is_bound_to(const char *folder, const char *driver);
/* The rest of the line that starts with `label`, or NULL. `text` may be NULL. */
char *sysfs_labelled(const char *text, const char *label);
/* The same as a decimal number, or -1. */
int64_t sysfs_number(const char *text, const char *label);

/* Gives the render node's minor number. Without one it sets the device's fault, and gives -1. */
long sysfs_add_render_node(const struct pci_device *pci, struct device *device);
