/* The time now. */
#pragma once

#include <stdint.h>

/* Monotonic. */
uint64_t clock_us(void);
uint64_t clock_ms(void);
/* Since 1970. It can jump. */
uint64_t clock_wall_ms(void);
