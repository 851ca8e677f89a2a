#include "controller/results/answer.h"

#include "controller/results/formats/display.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    RECENT_SHOWN = 20
};

int answer_open(struct answer *answer, const struct results_options *options, struct error *err)
{
    struct results_options paths = { .json = options->json,
                                     .junit = options->junit,
                                     .html = options->html };
    *answer = (struct answer){ 0 };
    if (reports_open(&answer->reports, &paths, err) < 0)
        return -1;
    reports_begin(&answer->reports);
    if (!reports_use_stdout(&answer->reports))
        outlet_open_standard(&answer->screen, STDOUT_FILENO);
    return 0;
}

void answer_flush(struct answer *answer)
{
    outlet_take(&answer->screen, &answer->text);
    if (loop_is_here())
        return;
    outlet_flush(&answer->screen);
    outlet_flush(&answer->reports.json);
}

void answer_add_event(struct answer *answer, const json_t *event)
{
    auto_buffer struct buffer json = { 0 };
    answer_flush(answer);
    if (!answer->reports.json.name)
        return;
    event_dump(event, &json);
    reports_add_event(&answer->reports, buffer_text(&json));
    answer_flush(answer);
}

bool answer_is_unread(const struct answer *answer)
{
    return answer->screen.waiting.size || answer->reports.json.waiting.size;
}

int answer_close(struct answer *answer, int status, struct error *err)
{
    struct error own;
    answer_flush(answer);
    buffer_clear(&answer->text);
    /* A reader that has seen enough, as `head` has, is no fault. */
    bool lost = outlet_close(&answer->screen, &own) < 0 && own.code != EPIPE;
    if ((reports_close(&answer->reports, &own) == 0 && !lost) || status != 0)
        return status;
    *err = own;
    return -1;
}

struct rate_list {
    struct answer *answer;
    char *test; /* whose rates are being listed */
    int count;
};

static void add_rate(void *context, const struct history_rate *rate)
{
    struct rate_list *list = context;
    struct buffer *text = &list->answer->text;
    if (!string_is(list->test, rate->test))
        display_line(text, "Failure rate of %s", rate->test);
    free(list->test);
    list->test = xstrdup(rate->test);
    list->count++;
    double share = (double)rate->failures / LARGER(rate->attempts, 1);
    const char *latest = rate->recent + rate->attempts - SMALLER(rate->attempts, RECENT_SHOWN);
    display_line(text, "  %3.0f%%  %3u of %-3u  %*s  %s", 100 * share, rate->failures,
                 rate->attempts, RECENT_SHOWN, latest, rate->host);

    json_auto_t *event = event_create("rate");
    event_set_text(event, "test", rate->test);
    event_set_text(event, "host", rate->host);
    json_object_set_new(event, "runs", json_integer(rate->attempts));
    json_object_set_new(event, "failures", json_integer(rate->failures));
    event_set_text(event, "recent", rate->recent);
    answer_add_event(list->answer, event);
}

int answer_add_rates(struct answer *answer, struct history *history, const char *test,
                     struct error *err)
{
    struct rate_list list = { .answer = answer };
    int result = history_rates(history, test, add_rate, &list, err);
    free(list.test);
    return result < 0 ? -1 : list.count;
}
