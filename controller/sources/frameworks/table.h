/* All the frameworks that rrun knows. framework.h says what one is. */
#pragma once

#include "controller/sources/frameworks/framework.h"

/* Ends with NULL. */
extern const struct framework *const frameworks[];

/* The one that a program was built with, or NULL. */
const struct framework *framework_of_binary(const char *path);
/* The one whose prefix a source starts with, or NULL. */
const struct framework *framework_of_source(const char *source);
