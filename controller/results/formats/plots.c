#include "controller/results/formats/plots.h"

#include "controller/results/formats/display.h"
#include "controller/results/store/event.h"

extern const char embedded_plots_html[], embedded_page_css[], embedded_plots_css[],
    embedded_common_js[], embedded_plots_js[];

void plots_write(struct outlet *outlet, const char *summary, const json_t *data, const char *script)
{
    if (!outlet->name)
        return;
    auto_buffer struct buffer page = { 0 }, json = { 0 };
    const char *rest = display_up_to_gap(&page, embedded_plots_html);
    buffer_format(&page, "%s%s", embedded_page_css, embedded_plots_css);
    rest = display_up_to_gap(&page, rest);
    display_markup(&page, summary, MARKUP_CONTENT);
    rest = display_up_to_gap(&page, rest);
    event_dump(data, &json);
    display_json(&page, buffer_text(&json));
    rest = display_up_to_gap(&page, rest);
    buffer_format(&page, "%s%s%s%s", embedded_common_js, embedded_plots_js, script, rest);
    outlet_take(outlet, &page);
}
