/* Keeps the program's own code in memory while it moves large files. */
#pragma once

#include <stdint.h>

/* Call this before reading or writing a file of that size. A large one pushes code that has not run
 * lately out of the page cache, and the loop would then wait for it behind all of the file's
 * writes. So the first such call locks the code, as far as RLIMIT_MEMLOCK allows. */
void resident_prepare_for(uint64_t file_bytes);
