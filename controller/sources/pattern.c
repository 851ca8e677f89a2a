/* An expression becomes a graph of nodes, and a search follows all paths through it at once. */
#include "controller/sources/pattern.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* CMake's own limits. */
enum {
    GROUPS_MAX = 31,
    TEXT_MAX_SIZE = 65535
};

enum node_kind {
    NODE_EMPTY,
    NODE_BYTE,
    NODE_FORK,
    NODE_TEXT_START,
    NODE_TEXT_END,
    NODE_FOUND,
};

struct node {
    enum node_kind kind;
    uint32_t next, other;
    uint8_t bytes[(UCHAR_MAX + 1) / CHAR_BIT];
};

struct pattern {
    char *text;
    ARRAY(struct node) nodes;
    uint32_t first;
};

/* Nodes whose last one leads nowhere yet. */
struct piece {
    uint32_t first, last;
    bool takes_a_byte; /* on every path */
};

struct pattern_parser {
    struct pattern *pattern;
    const char *at, *fault;
    unsigned groups;
};

static struct piece parse_choices(struct pattern_parser *parser);

static struct piece add_node(struct pattern_parser *parser, enum node_kind kind)
{
    uint32_t place = (uint32_t)parser->pattern->nodes.count;
    array_push(&parser->pattern->nodes, (struct node){ kind });
    return (struct piece){ place, place, kind == NODE_BYTE };
}

static struct node *end_of(struct pattern_parser *parser, struct piece piece)
{
    return &parser->pattern->nodes.items[piece.last];
}

static struct piece join(struct pattern_parser *parser, struct piece a, struct piece b)
{
    end_of(parser, a)->next = b.first;
    return (struct piece){ a.first, b.last, a.takes_a_byte || b.takes_a_byte };
}

static struct piece add_fork(struct pattern_parser *parser, struct piece other)
{
    struct piece fork = add_node(parser, NODE_FORK);
    end_of(parser, fork)->other = other.first;
    return fork;
}

static struct piece either(struct pattern_parser *parser, struct piece a, struct piece b)
{
    struct piece end = add_node(parser, NODE_EMPTY), fork = add_fork(parser, a);
    join(parser, a, end);
    join(parser, join(parser, fork, b), end);
    return (struct piece){ fork.first, end.last, a.takes_a_byte && b.takes_a_byte };
}

static void allow(struct node *node, unsigned from, unsigned to)
{
    for (; from <= to; from++)
        node->bytes[from / CHAR_BIT] |= (uint8_t)(1U << from % CHAR_BIT);
}

static bool accept(struct pattern_parser *parser, char character)
{
    bool is_next = *parser->at == character;
    parser->at += is_next;
    return is_next;
}

/* There are no classes such as [:alpha:], and a range starts at whatever came before the '-', even
 * the end of another range. */
static void parse_set(struct pattern_parser *parser, struct node *node)
{
    bool negated = accept(parser, '^');
    const char *at = parser->at;
    for (; *at && (*at != ']' || at == parser->at); at++) {
        unsigned from = (unsigned char)*at, to = from;
        if (*at == '-' && at > parser->at && at[1] && at[1] != ']') {
            from = (unsigned char)at[-1];
            to = (unsigned char)*++at;
        }
        if (from > to)
            parser->fault = "a range runs backwards";
        allow(node, from, to);
    }
    for (size_t i = 0; negated && i < sizeof node->bytes; i++)
        node->bytes[i] ^= UINT8_MAX;
    parser->at = at;
    if (!accept(parser, ']'))
        parser->fault = "a [ is not closed";
}

/* Braces are plain, and a backslash only ever quotes. */
static struct piece parse_byte(struct pattern_parser *parser)
{
    struct piece piece = add_node(parser, NODE_BYTE);
    struct node *node = end_of(parser, piece);
    if (accept(parser, '.')) {
        allow(node, 0, UCHAR_MAX);
    } else if (accept(parser, '[')) {
        parse_set(parser, node);
    } else if (strchr("*+?", *parser->at)) {
        parser->fault = "a *, + or ? has nothing to repeat";
    } else if (accept(parser, '\\') && !*parser->at) {
        parser->fault = "it ends in a backslash";
    } else {
        unsigned char byte = (unsigned char)*parser->at++;
        allow(node, byte, byte);
    }
    return piece;
}

static struct piece parse_atom(struct pattern_parser *parser)
{
    if (accept(parser, '^'))
        return add_node(parser, NODE_TEXT_START);
    if (accept(parser, '$'))
        return add_node(parser, NODE_TEXT_END);
    if (!accept(parser, '('))
        return parse_byte(parser);
    if (++parser->groups > GROUPS_MAX)
        parser->fault = "it has too many groups";
    struct piece group = parse_choices(parser);
    if (!parser->fault && !accept(parser, ')'))
        parser->fault = "a ( is not closed";
    return group;
}

static struct piece parse_repeat(struct pattern_parser *parser)
{
    struct piece atom = parse_atom(parser);
    if (accept(parser, '?'))
        return either(parser, atom, add_node(parser, NODE_EMPTY));
    bool may_lack = accept(parser, '*');
    if (!may_lack && !accept(parser, '+'))
        return atom;
    if (!atom.takes_a_byte)
        parser->fault = "a * or + repeats what may be empty";
    struct piece fork = add_fork(parser, atom), once_or_more = join(parser, atom, fork);
    return may_lack ? fork : once_or_more;
}

static struct piece parse_sequence(struct pattern_parser *parser)
{
    struct piece piece = add_node(parser, NODE_EMPTY);
    while (!parser->fault && !strchr("|)", *parser->at))
        piece = join(parser, piece, parse_repeat(parser));
    return piece;
}

static struct piece parse_choices(struct pattern_parser *parser)
{
    struct piece piece = parse_sequence(parser);
    while (!parser->fault && accept(parser, '|'))
        piece = either(parser, piece, parse_sequence(parser));
    return piece;
}

struct pattern *pattern_new(const char *text, struct error *err)
{
    struct pattern *pattern = xalloc(sizeof *pattern);
    pattern->text = xstrdup(text);
    struct pattern_parser parser = { pattern, text,
                                     strlen(text) > TEXT_MAX_SIZE ? "it is too long" : NULL };
    struct piece whole = parse_choices(&parser);
    pattern->first = join(&parser, whole, add_node(&parser, NODE_FOUND)).first;
    if (!parser.fault && !*parser.at)
        return pattern;
    error_format(err, 0, "'%.200s' is not a regular expression: %s", text,
                 parser.fault ? parser.fault : "a ) closes nothing");
    pattern_free(pattern);
    return NULL;
}

const char *pattern_text(const struct pattern *pattern)
{
    return pattern->text;
}

void pattern_free(struct pattern *pattern)
{
    free(pattern->nodes.items);
    free(pattern->text);
    free(pattern);
}

enum {
    NO_MORE_TEXT = -1
};

struct pattern_search {
    const struct pattern *pattern;
    uint32_t *reached, *unvisited; /* nodes; the last byte led to those that are reached */
    size_t reached_count;
    uint64_t *visited_in, round; /* for each node, the last round of follow() that came to it */
    bool begun, found;
    bool starts_nothing[UCHAR_MAX + 1]; /* bytes that were seen to start no match */
};

struct pattern_search *pattern_search_new(const struct pattern *pattern)
{
    size_t count = pattern->nodes.count;
    struct pattern_search *search = xalloc(sizeof *search);
    search->pattern = pattern;
    search->reached = xalloc(count * sizeof *search->reached);
    search->unvisited = xalloc(count * sizeof *search->unvisited);
    search->visited_in = xalloc(count * sizeof *search->visited_in);
    return search;
}

static void plan_visit(struct pattern_search *search, size_t *count, uint32_t node)
{
    if (search->visited_in[node] != search->round)
        search->unvisited[(*count)++] = node;
    search->visited_in[node] = search->round;
}

/* Takes every path, and a new one from the first node, over the byte. Gives whether one comes to
 * the end of the expression before it. */
static bool follow(struct pattern_search *search, int byte)
{
    size_t count = 0;
    search->round++;
    plan_visit(search, &count, search->pattern->first);
    for (size_t i = 0; i < search->reached_count; i++)
        plan_visit(search, &count, search->reached[i]);
    if (byte != NO_MORE_TEXT)
        search->reached_count = 0;
    while (count) {
        const struct node *node = &search->pattern->nodes.items[search->unvisited[--count]];
        if (node->kind == NODE_FOUND)
            return true;
        if (node->kind == NODE_FORK)
            plan_visit(search, &count, node->other);
        if (node->kind == NODE_BYTE) {
            if (byte != NO_MORE_TEXT && node->bytes[byte / CHAR_BIT] & 1U << byte % CHAR_BIT)
                search->reached[search->reached_count++] = node->next;
        } else if (!(node->kind == NODE_TEXT_START && search->begun) &&
                   !(node->kind == NODE_TEXT_END && byte != NO_MORE_TEXT)) {
            plan_visit(search, &count, node->next);
        }
    }
    return false;
}

void pattern_search_feed(struct pattern_search *search, const char *data, size_t size)
{
    for (size_t i = 0; i < size && !search->found; i++) {
        unsigned char byte = (unsigned char)data[i];
        if (!search->reached_count && search->starts_nothing[byte])
            continue;
        search->found = follow(search, byte);
        search->starts_nothing[byte] |= !search->reached_count;
        search->begun = true;
    }
}

bool pattern_search_found(struct pattern_search *search)
{
    return search->found || follow(search, NO_MORE_TEXT);
}

void pattern_search_free(struct pattern_search *search)
{
    free(search->reached);
    free(search->unvisited);
    free(search->visited_in);
    free(search);
}
