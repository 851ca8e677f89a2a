#include "controller/results/formats/plots.h"

#include "controller/results/formats/display.h"
#include "controller/results/formats/frame.h"
#include "controller/results/store/event.h"

extern const char embedded_plots_html[], embedded_plots_css[], embedded_plots_js[];

void plots_write(struct outlet *outlet, const char *summary, const json_t *data, const char *script)
{
    if (!outlet->name)
        return;
    auto_buffer struct buffer page = { 0 }, json = { 0 };
    page_frame_begin(&page, embedded_plots_css, embedded_plots_html, summary);
    event_dump(data, &json);
    display_json(&page, buffer_text(&json));
    page_frame_end(&page, (const char *[]){ embedded_plots_js, script, NULL });
    outlet_take(outlet, &page);
}
