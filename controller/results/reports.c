#include "controller/results/reports.h"

#include "base/fd.h"
#include "controller/results/formats/display.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* A bare --json takes the next word for its file, and that is mostly a program or a manifest. */
static bool is_an_input(const char *path)
{
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return false;
    char start[512] = "";
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (read(fd, start, sizeof start - 1) <= 0)
        return false;
    return string_after(start, "SQLite format 3") || string_after(start, "\177ELF") ||
           string_after(start, "#!") ||
           (string_ends_with(path, ".jsonl") && strstr(start, "\"command\"") &&
            !strstr(start, "\"event\""));
}

static int open_one(struct outlet *outlet, const char *option, const char *path, bool append,
                    struct error *err)
{
    if (path && !string_is(path, "-") && is_an_input(path))
        return error_set(
            err, 0,
            "%s would overwrite %s, which is a program, a manifest or a history\n%s needs a FILE "
            "of its own, or - for stdout",
            option, path, option);
    if (path && outlet_open(outlet, path, append, err) < 0)
        return error_context(err, "%s", option);
    return 0;
}

static int open_all(struct reports *reports, const struct results_options *options,
                    struct error *err)
{
    /* Calls that share a run may share its --json too, since each line is one write. */
    if (open_one(&reports->json, "--json", options->json, options->run_name, err) < 0 ||
        open_one(&reports->junit, "--junit", options->junit, false, err) < 0 ||
        open_one(&reports->html, "--html", options->html, false, err) < 0)
        return -1;
    if (outlet_same_place(&reports->json, &reports->junit) ||
        outlet_same_place(&reports->json, &reports->html) ||
        outlet_same_place(&reports->junit, &reports->html))
        return error_set(err, 0,
                         "two reports would go to the same place\n"
                         "give each of --json, --junit and --html a file of its own");
    return 0;
}

int reports_open(struct reports *reports, const struct results_options *options, struct error *err)
{
    *reports = (struct reports){ 0 };
    if (open_all(reports, options, err) == 0)
        return 0;
    struct error ignored;
    (void)reports_close(reports, &ignored);
    return -1;
}

int reports_spare(const struct reports *reports, const char *path, struct error *err)
{
    if (outlet_is_file(&reports->json, path) || outlet_is_file(&reports->junit, path) ||
        outlet_is_file(&reports->html, path))
        return error_set(
            err, 0, "a report would overwrite %s, which the run reads\ngive it a file of its own",
            path);
    return 0;
}

bool reports_use_stdout(const struct reports *reports)
{
    return outlet_is_stdout(&reports->json) || outlet_is_stdout(&reports->junit) ||
           outlet_is_stdout(&reports->html);
}

void reports_begin(struct reports *reports)
{
    outlet_begin(&reports->json);
    outlet_begin(&reports->junit);
    outlet_begin(&reports->html);
}

void reports_add_event(struct reports *reports, const char *json)
{
    if (!reports->json.name)
        return;
    auto_buffer struct buffer line = { 0 };
    display_json(&line, json);
    buffer_add_text(&line, "\n");
    outlet_take(&reports->json, &line);
}

void reports_write(struct reports *reports, const struct overview *overview)
{
    if (reports->junit.name)
        junit_write(overview, &reports->junit);
    if (reports->html.name)
        html_write(overview, &reports->html);
}

int reports_close(struct reports *reports, struct error *err)
{
    int json = outlet_close(&reports->json, err), junit = outlet_close(&reports->junit, err),
        html = outlet_close(&reports->html, err);
    return json < 0 || junit < 0 || html < 0 ? -1 : 0;
}
