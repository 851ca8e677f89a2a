#include "controller/suite/expect/rules.h"

char *rule_find(const struct expectations *expectations, enum rule_verb verb,
                const struct test *test, const struct cell *cell, const struct site *site)
{
    const char *xfail = test->traits->xfail;
    if (verb == RULE_XFAIL && xfail && cell_satisfies(cell, site, xfail))
        return xformat("%s:%u", test->file, test->line);
    auto_rules struct rules rules = { 0 };
    expectations_find(expectations, test, &rules);
    array_each(item, &rules) {
        const struct rule *rule = *item;
        if (rule->verb == verb &&
            (!rule->condition || (site && cell_satisfies(cell, site, rule->condition))))
            return xstrdup(rule->why);
    }
    return NULL;
}

const char *rule_find_skip_in_pool(const struct expectations *expectations, const struct test *test,
                                   const struct cell *cell, const struct dispatch *dispatch)
{
    auto_rules struct rules rules = { 0 };
    const char *required = test->traits->required;
    expectations_find(expectations, test, &rules);
    for (size_t i = 0; rules.count && i < dispatch_host_count(dispatch); i++) {
        struct host_view host = dispatch_host(dispatch, i);
        for (const struct site *site = host.sites; site < host.sites + host.site_count; site++) {
            if (!cell_has_site(cell, site) || (required && !cell_satisfies(cell, site, required)))
                continue;
            array_each(rule, &rules)
                if ((*rule)->verb == RULE_SKIP && (*rule)->condition &&
                    cell_satisfies(cell, site, (*rule)->condition))
                    return (*rule)->why;
        }
    }
    return NULL;
}
