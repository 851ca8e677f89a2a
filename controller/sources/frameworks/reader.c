#include "controller/sources/frameworks/reader.h"

#include <stdlib.h>

static void on_line(void *context, const struct line *line)
{
    struct case_reader *reader = context;
    reader->framework->read_line(reader, line);
}

void reader_feed(struct case_reader *reader, const char *data, size_t size)
{
    const struct framework *framework = reader->framework;
    if (!reader->state) {
        reader->state = xalloc(LARGER(framework->state_size, 1));
        reader->lines = (struct lines){ on_line, reader };
    }
    lines_feed(&reader->lines, data, size);
    if (framework->size_of_open_mark && reader->lines.pending.size)
        lines_cut(&reader->lines, framework->size_of_open_mark(reader->lines.pending.data));
}

void reader_finish(struct case_reader *reader)
{
    if (!reader->state)
        return;
    lines_finish(&reader->lines);
    if (reader->framework->finish_reading)
        reader->framework->finish_reading(reader);
    free(reader->state);
    reader->state = NULL;
}

void reader_output(struct case_reader *reader, const char *data, size_t size)
{
    if (size)
        reader->on_output(reader->context, data, size, false);
}

void reader_heading(struct case_reader *reader, const char *data, size_t size)
{
    if (size)
        reader->on_output(reader->context, data, size, true);
}

void reader_mark(struct case_reader *reader, struct mark mark)
{
    reader->on_mark(reader->context, &mark);
}
