#include "controller/lab/output.h"

void output_event(struct answer *output, json_t *event)
{
    answer_add_event(output, event);
    json_decref(event);
}

void output_text(struct answer *output, const struct buffer *text)
{
    buffer_add_text(&output->text, buffer_text(text));
    answer_flush(output);
}

json_t *event_bytes(ProtobufCBinaryData bytes)
{
    return event_string(text_of(bytes));
}

json_t *event_list(const ProtobufCBinaryData *list, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, event_bytes(list[i]));
    return array;
}
