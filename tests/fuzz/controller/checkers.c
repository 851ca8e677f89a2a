/* What a test prints under a vendor's checker. */
#include "../fuzz.h"

#include "controller/attempt/shortage.h"
#include "controller/debug/why/checkers.h"

static void check_is_one_line(const char *text)
{
    for (; text && *text; text++)
        require((uint8_t)*text >= ' ' || *text == '\t');
}

/* The input is a test's output under each checker, and is searched for a lack of GPU memory. */
FUZZ_TARGET(checker)
{
    for (enum checker checker = 0; checker < CHECKER_COUNT; checker++) {
        struct checker_reader *reader = checker_reader_new(checker);
        checker_reader_feed(reader, input.text, input.size / 2);
        checker_reader_feed(reader, input.text + input.size / 2, input.size - input.size / 2);
        checker_reader_end_run(reader);
        const struct complaint *found = checker_reader_complaint(reader);
        if (found) {
            require((found->error || found->rule) && !found->file == !found->line);
            const char *fields[] = { found->rule,   found->error, found->detail,
                                     found->kernel, found->file,  found->line };
            for (size_t i = 0; i < COUNT_OF(fields); i++)
                check_is_one_line(fields[i]);
        }
        check_is_one_line(checker_reader_trouble(reader));
        checker_reader_free(reader);
    }
    struct shortage shortage = { 0 };
    shortage_scan(&shortage, input.text, input.size / 2);
    shortage_scan(&shortage, input.text + input.size / 2, input.size - input.size / 2);
}
