/* Pieces of the XML that frameworks print. An XML library would not do, since whatever a test
 * prints lands between the tags. */
#pragma once

#include "base/buffer.h"

struct xml_tag {
    const char *name, *end; /* `end` follows the '>' */
    size_t name_size;
    bool opens, closes; /* <a/> does both */
};

/* `at` is a '<'. The name is set unless it gives XML_NO_TAG. */
enum xml_found {
    XML_NO_TAG,
    XML_TAG,
    XML_UNFINISHED
} xml_read_tag(const char *at, const char *end, struct xml_tag *ret);
/* Finds the next tag in a whole text, and moves the cursor past it. */
bool xml_next_tag(const char **cursor, const char *end, struct xml_tag *ret);
bool xml_tag_is(const struct xml_tag *tag, const char *name);
/* The decoded value, or NULL. The caller frees it. */
char *xml_attribute(const struct xml_tag *tag, const char *name);
bool xml_attribute_is(const struct xml_tag *tag, const char *name, const char *value);
void xml_decode(const char *text, size_t size, struct buffer *out);
