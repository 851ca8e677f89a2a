/* What a test prints under a vendor's checker. */
#include "../fuzz.h"

#include "controller/debug/why/checkers.h"

FUZZ_TARGET(checker)
{
    for (enum checker checker = 0; checker < CHECKER_COUNT; checker++) {
        struct checker_reader *reader = checker_reader_new(checker);
        checker_reader_feed(reader, input.text, input.size / 2);
        checker_reader_feed(reader, input.text + input.size / 2, input.size - input.size / 2);
        checker_reader_end_run(reader);
        const struct complaint *complaint = checker_reader_complaint(reader);
        require(!complaint || complaint->error || complaint->rule);
        require(!complaint || !complaint->file == !complaint->line);
        checker_reader_free(reader);
    }
}
