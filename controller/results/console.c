#include "controller/results/console.h"

#include "base/clock.h"
#include "base/log.h"
#include "controller/results/formats/describe.h"
#include "controller/results/formats/display.h"
#include "controller/results/formats/formats.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    REDRAW_MS = 100,
    LOST_LINES_MAX = 10,
    /* Some CI systems end a job whose log stays silent. */
    SILENCE_MAX_MS = 60000
};

#define ERASE_LINE "\r\033[K"

static bool is_terminal(int fd)
{
    return isatty(fd) && !string_is(getenv("TERM"), "dumb");
}

bool console_has_colour(int fd)
{
    const char *refused = getenv("NO_COLOR");
    return is_terminal(fd) && !(refused && *refused);
}

static void add_position(const struct console *console, struct buffer *out)
{
    size_t total = LARGER(console->total, console->done);
    buffer_format(out, "[%*zu/%zu] ", snprintf(NULL, 0, "%zu", total), console->done, total);
}

static void add_progress(const struct console *console, struct buffer *out)
{
    unsigned seconds = (unsigned)((clock_ms() - console->opened_ms) / 1000);
    add_position(console, out);
    buffer_format(out, "%u:%02u, %zu running", seconds / 60, seconds % 60, console->running);
    for (enum status status = 0; status < STATUS_COUNT; status++)
        if (console->counts[status])
            buffer_format(out, ", %zu %s", console->counts[status], status_name(status));
    if (console->activity)
        display_inline(out, "; %s", console->activity);
}

static void draw_progress(void *context)
{
    struct console *console = context;
    watch_after(&console->timer, REDRAW_MS);
    if (console->outlet.waiting.size)
        return;
    auto_buffer struct buffer line = { 0 }, text = { 0 };
    add_progress(console, &line);
    /* A line that wraps cannot be drawn over. No character is wider than its bytes. */
    struct winsize window = { 0 };
    (void)ioctl(console->outlet.fd, TIOCGWINSZ, &window);
    size_t size = SMALLER(line.size, (size_t)(window.ws_col ? window.ws_col : 80) - 1);
    while (size && (line.data[size] & 0xc0) == 0x80)
        size--;
    buffer_format(&text, "\r%.*s\033[K", (int)size, line.data);
    outlet_take(&console->outlet, &text);
    console->progress_is_shown = true;
}

static void break_silence(void *context)
{
    struct console *console = context;
    uint64_t silent_ms = clock_ms() - console->printed_ms;
    if (silent_ms >= SILENCE_MAX_MS) {
        auto_buffer struct buffer line = { 0 };
        add_progress(console, &line);
        buffer_add_text(&line, "\n");
        outlet_take(&console->outlet, &line);
        silent_ms = 0;
    }
    watch_after(&console->timer, SILENCE_MAX_MS - silent_ms);
}

static void take_said(void *context, struct buffer *lines)
{
    struct console *console = context;
    struct outlet *outlet = console->errors.name ? &console->errors : &console->outlet;
    console_make_room(console);
    outlet_take(outlet, lines);
    if (!loop_is_here())
        outlet_flush(outlet);
}

void console_open(struct console *console, int fd, const struct results_setup *setup)
{
    *console = (struct console){ .kind = setup->console,
                                 .quiet = setup->quiet,
                                 .verbose = setup->verbose,
                                 .is_terminal = is_terminal(fd),
                                 .colour = console_has_colour(fd) };
    console->opened_ms = console->printed_ms = clock_ms();
    outlet_open_standard(&console->outlet, fd);
    if (!outlet_shares_stream(&console->outlet, STDERR_FILENO))
        outlet_open_standard(&console->errors, STDERR_FILENO);
    if (console->kind != CONSOLE_SILENT)
        say_divert(take_said, console);
    if (console->quiet || console->kind == CONSOLE_SILENT ||
        (console->kind == CONSOLE_PROGRESS && !console->is_terminal))
        return;
    watch_init_timer(&console->timer, console->is_terminal ? draw_progress : break_silence,
                     console);
    watch_after(&console->timer, console->is_terminal ? REDRAW_MS : SILENCE_MAX_MS);
}

void console_make_room(struct console *console)
{
    auto_buffer struct buffer text = { 0 };
    if (console->progress_is_shown)
        buffer_add_text(&text, ERASE_LINE);
    console->progress_is_shown = false;
    outlet_take(&console->outlet, &text);
}

static bool gets_a_line(const struct console *console, const json_t *result)
{
    if (console->kind != CONSOLE_SUITE || console->quiet)
        return false;
    /* A run that stops can leave any number of tests that never started. The summary has them. */
    enum status status = event_status(result);
    bool is_one_of_many = !json_integer_value(json_object_get(result, "attempts")) &&
                          (json_object_get(result, "left") ||
                           (status == STATUS_LOST && console->counts[status] > LOST_LINES_MAX));
    return console->verbose ||
           (!is_one_of_many && (!console->is_terminal || status_needs_a_look(status)));
}

void console_add_result(struct console *console, const json_t *result)
{
    enum status status = event_status(result);
    console->counts[status]++;
    console->done++;
    if (!gets_a_line(console, result))
        return;

    console_make_room(console);
    auto_buffer struct buffer line = { 0 };
    add_position(console, &line);
    summary_add_label(status, console->colour, &line);
    describe_briefly(result, &line);
    buffer_add_text(&line, "\n");
    const json_t *notes = json_object_get(result, "notes");
    for (size_t i = 0; console->verbose && i < json_array_size(notes); i++)
        display_quoted(&line, "  note: ", json_string_value(json_array_get(notes, i)));
    outlet_take(&console->outlet, &line);
    console->printed_ms = clock_ms();
}

void console_add_open(struct console *console, const json_t *attempt)
{
    if (!gets_a_line(console, attempt))
        return;
    console_make_room(console);
    auto_buffer struct buffer line = { 0 };
    add_position(console, &line);
    summary_add_label(event_status(attempt), console->colour, &line);
    describe_briefly(attempt, &line);
    buffer_add_text(&line, "; the verdict is still open\n");
    outlet_take(&console->outlet, &line);
    console->printed_ms = clock_ms();
}

void console_close(struct console *console)
{
    console_make_room(console);
    /* A reader that has left, as `head` does, changes no verdict. */
    struct error ignored;
    (void)outlet_close(&console->errors, &ignored);
    (void)outlet_close(&console->outlet, &ignored);
    if (console->kind != CONSOLE_SILENT)
        say_divert(NULL, NULL);
    watch_clear(&console->timer);
    free(console->activity);
}
