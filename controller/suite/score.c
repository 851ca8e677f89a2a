#include "controller/suite/score.h"

#include "base/files.h"

void score_add(struct score *score, const struct result *result, const struct cell *cell,
               const struct site *site)
{
    score->failures +=
        result->unexpected || (status_is_failure(result->status) && !result->tolerated);
    score->lost += result->status == STATUS_LOST;
    score->skipped += result->status == STATUS_SKIP;
    if (score->rules_path &&
        ((site && status_ran(result->status)) || result->status == STATUS_NOT_RUN))
        baseline_add(&score->baseline,
                     &(struct sighting){ result->test, site, cell, result->status });
}

bool score_is_too_bad(const struct score *score, size_t more_failures)
{
    return score->max_failures && score->failures + more_failures >= score->max_failures;
}

bool score_write_rules(struct score *score, bool was_stopped, struct results *results)
{
    const char *path = score->rules_path;
    if (!path)
        return true;
    auto_buffer struct buffer rules = { 0 };
    baseline_write(&score->baseline, &rules);
    if (score->lost || was_stopped)
        results_notice(results, "rule", "%s was not written, as some tests have no verdict", path);
    else if (file_replace_durably(path, buffer_text(&rules), rules.size, 0644) < 0)
        results_notice(results, "rule", "cannot write %s: %s", path, strerror(errno));
    else
        return true;
    return false;
}

void score_clear(struct score *score)
{
    baseline_clear(&score->baseline);
}
