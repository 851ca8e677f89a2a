#include "agent/records/secrets.h"

/* A shorter value occurs in any text by chance, and marking where would give it away. */
enum {
    COPY_LEAST_BYTES = 4
};

struct scrubber {
    const Rrun__Start *start;
    struct arena *arena;
};

static const Rrun__Variable *longest_secret_at(const Rrun__Start *start, const char *text)
{
    const Rrun__Variable *longest = NULL;
    for (size_t i = 0; i < start->n_environment; i++) {
        const Rrun__Variable *variable = start->environment[i];
        if (variable->secret && variable->value.len >= COPY_LEAST_BYTES &&
            string_after(text, text_of(variable->value)) &&
            (!longest || variable->value.len > longest->value.len))
            longest = variable;
    }
    return longest;
}

static void scrub(const struct scrubber *scrubber, ProtobufCBinaryData *field)
{
    auto_buffer struct buffer clean = { 0 };
    for (const char *text = text_of(*field); *text;) {
        const Rrun__Variable *secret = longest_secret_at(scrubber->start, text);
        if (secret)
            buffer_format(&clean, "<secret %s>", text_of(secret->name));
        else
            buffer_add(&clean, text, 1);
        text += secret ? secret->value.len : 1;
    }
    *field = bytes_copy(scrubber->arena, buffer_text(&clean));
}

/* For text that was cut out of something longer, as libc's buffer is, and so may begin or end in
 * the middle of a secret. */
static void scrub_excerpt(const struct scrubber *scrubber, ProtobufCBinaryData *field)
{
    scrub(scrubber, field);
    for (size_t i = 0; i < scrubber->start->n_environment; i++) {
        const Rrun__Variable *variable = scrubber->start->environment[i];
        const char *value = text_of(variable->value), *text = text_of(*field),
                   *name = text_of(variable->name);
        if (!variable->secret || field->len < COPY_LEAST_BYTES)
            continue;
        size_t head = SMALLER(variable->value.len, field->len), tail = head;
        while (head >= COPY_LEAST_BYTES &&
               memcmp(text, value + variable->value.len - head, head) != 0)
            head--;
        while (tail >= COPY_LEAST_BYTES && memcmp(text + field->len - tail, value, tail) != 0)
            tail--;
        head = strstr(value, text) ? field->len : head < COPY_LEAST_BYTES ? 0 : head;
        tail = tail < COPY_LEAST_BYTES ? 0 : SMALLER(tail, field->len - head);
        auto_free char *mark = xformat("<secret %s>", name);
        *field =
            bytes_of(arena_format(scrubber->arena, "%s%.*s%s", head ? mark : "",
                                  (int)(field->len - head - tail), text + head, tail ? mark : ""));
    }
}

static void scrub_evidence(const struct scrubber *scrubber, Rrun__Evidence *evidence)
{
    scrub_excerpt(scrubber, &evidence->unwritten_stdout);
    for (size_t i = 0; i < evidence->n_threads; i++)
        scrub_excerpt(scrubber, &evidence->threads[i]->thread_name);
    for (size_t i = 0; i < evidence->n_crashes; i++) {
        scrub_excerpt(scrubber, &evidence->crashes[i]->unwritten_stdout);
        if (evidence->crashes[i]->stack)
            scrub_excerpt(scrubber, &evidence->crashes[i]->stack->thread_name);
    }
}

static ProtobufCBinaryData *scrub_list(const struct scrubber *scrubber,
                                       const ProtobufCBinaryData *list, size_t count)
{
    ProtobufCBinaryData *copy = arena_new(scrubber->arena, ProtobufCBinaryData, count);
    for (size_t i = 0; i < count; i++) {
        copy[i] = list[i];
        scrub(scrubber, &copy[i]);
    }
    return copy;
}

static Rrun__Variable **withhold_values(Rrun__Variable *const *variables, size_t count,
                                        struct arena *arena)
{
    Rrun__Variable **copies = arena_new(arena, Rrun__Variable *, count);
    for (size_t i = 0; i < count; i++) {
        copies[i] = arena_copy(arena, variables[i], sizeof *variables[i]);
        if (copies[i]->secret || copies[i]->unrecorded)
            copies[i]->value = bytes_of(NULL);
    }
    return copies;
}

static void scrub_variables(const struct scrubber *scrubber, Rrun__Variable **variables,
                            size_t count)
{
    for (size_t i = 0; i < count; i++) {
        scrub(scrubber, &variables[i]->value);
        scrub(scrubber, &variables[i]->origin);
    }
}

bool start_has_secret(const Rrun__Start *start)
{
    bool has_secret = false;
    for (size_t i = 0; i < start->n_environment; i++)
        has_secret |= start->environment[i]->secret;
    return has_secret;
}

Rrun__Start *secrets_remove(const Rrun__Start *start, Rrun__Exit *exit, struct arena *arena)
{
    Rrun__Start *copy = arena_copy(arena, start, sizeof *start);
    copy->environment = withhold_values(start->environment, start->n_environment, arena);
    exit->environment = withhold_values(exit->environment, exit->n_environment, arena);
    if (!start_has_secret(start))
        return copy;

    struct scrubber scrubber = { start, arena };
    scrub_variables(&scrubber, copy->environment, copy->n_environment);
    scrub_variables(&scrubber, exit->environment, exit->n_environment);
    copy->arguments = scrub_list(&scrubber, start->arguments, start->n_arguments);
    exit->notes = scrub_list(&scrubber, exit->notes, exit->n_notes);
    exit->hints = scrub_list(&scrubber, exit->hints, exit->n_hints);
    scrub(&scrubber, &copy->name);
    scrub(&scrubber, &exit->reason);
    scrub_evidence(&scrubber, exit->evidence);
    scrub(&scrubber, &exit->evidence->driver->origin);
    return copy;
}
