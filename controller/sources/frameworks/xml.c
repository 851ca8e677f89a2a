#include "controller/sources/frameworks/xml.h"

#include "base/strings.h"

#include <ctype.h>

enum xml_found xml_read_tag(const char *at, const char *end, struct xml_tag *ret)
{
    bool closes = ++at < end && *at == '/';
    *ret = (struct xml_tag){ at += closes, .opens = !closes, .closes = closes };
    while (at < end && (isalnum((unsigned char)*at) || *at == '?'))
        at++;
    ret->name_size = (size_t)(at - ret->name);
    if (!ret->name_size || at == end || !strchr(" />", *at))
        return XML_NO_TAG;
    /* A value may hold line ends and '>', but no '<'. */
    for (bool in_value = false; at < end && *at != '<'; at++) {
        in_value ^= *at == '"';
        if (*at == '>' && !in_value) {
            ret->closes |= at[-1] == '/';
            ret->end = at + 1;
            return XML_TAG;
        }
    }
    return at == end ? XML_UNFINISHED : XML_NO_TAG;
}

bool xml_next_tag(const char **cursor, const char *end, struct xml_tag *ret)
{
    for (const char *at = *cursor; (at = memchr(at, '<', (size_t)(end - at))); at++) {
        if (xml_read_tag(at, end, ret) == XML_TAG) {
            *cursor = ret->end;
            return true;
        }
    }
    return false;
}

bool xml_tag_is(const struct xml_tag *tag, const char *name)
{
    return strlen(name) == tag->name_size && memcmp(tag->name, name, tag->name_size) == 0;
}

/* Only what lies between values is searched, since a value may end in ` name=`. */
char *xml_attribute(const struct xml_tag *tag, const char *name)
{
    auto_free char *start = xformat(" %s=\"", name);
    for (const char *at = tag->name, *open, *close;
         (open = memchr(at, '"', (size_t)(tag->end - at))) &&
         (close = memchr(open + 1, '"', (size_t)(tag->end - open - 1)));
         at = close + 1) {
        if (!memmem(at, (size_t)(open + 1 - at), start, strlen(start)))
            continue;
        auto_buffer struct buffer value = { 0 };
        xml_decode(open + 1, (size_t)(close - open - 1), &value);
        return xstrdup(buffer_text(&value));
    }
    return NULL;
}

bool xml_attribute_is(const struct xml_tag *tag, const char *name, const char *value)
{
    auto_free char *found = xml_attribute(tag, name);
    return string_is(found, value);
}

void xml_decode(const char *text, size_t size, struct buffer *out)
{
    static const struct {
        const char *entity, *text;
    } entities[] = {
        { "&lt;", "<" },    { "&gt;", ">" },    { "&amp;", "&" },
        { "&apos;", "'" },  { "&quot;", "\"" }, { "&#x09;", "\t" },
        { "&#x0A;", "\n" }, { "&#x0D;", "\r" }, { "&", "&" },
    };
    const char *end = text + size;
    for (const char *at; (at = memchr(text, '&', (size_t)(end - text)));) {
        buffer_add(out, text, (size_t)(at - text));
        size_t i = 0;
        while (strlen(entities[i].entity) > (size_t)(end - at) ||
               memcmp(at, entities[i].entity, strlen(entities[i].entity)) != 0)
            i++;
        buffer_add_text(out, entities[i].text);
        text = at + strlen(entities[i].entity);
    }
    buffer_add(out, text, (size_t)(end - text));
}
