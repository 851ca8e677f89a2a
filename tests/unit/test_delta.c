/* That a delta makes the file that it was made from, and how large it is. */
#include "base/fd.h"
#include "controller/files/serve/matcher.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    MIB = 1024 * 1024
};

static uint64_t seed = 1;

static size_t below(size_t limit)
{
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return (seed >> 33) % limit;
}

static void add_noise(struct buffer *file, size_t size, size_t values)
{
    char *room = buffer_reserve(file, size);
    for (size_t i = 0; i < size; i++)
        room[i] = (char)below(values);
    buffer_commit(file, size);
}

static void make_delta(int base_fd, const struct buffer *new, bool is_link_waiting,
                       struct buffer *delta)
{
    struct matcher *matcher = matcher_new(base_fd);
    for (size_t place = 0; place < new->size; place += DELTA_BLOCK_BYTES)
        matcher_add_block(matcher, (uint8_t *)new->data + place,
                          SMALLER(new->size - place, DELTA_BLOCK_BYTES), is_link_waiting, delta);
    matcher_free(matcher);
}

static int fd_of(const struct buffer *file)
{
    return fd_from_memory("base", buffer_text(file), file->size);
}

/* Gives the delta's size. */
static size_t round_trip(const struct buffer *old, const struct buffer *new, bool is_link_waiting)
{
    auto_buffer struct buffer delta = { 0 }, made = { 0 };
    auto_close int base_fd = fd_of(old);
    make_delta(fd_of(old), new, is_link_waiting, &delta);
    size_t delta_size = delta.size;
    while (delta.size) {
        assert_true(delta_has_block(&delta));
        size_t size =
            delta_apply_block(&delta, base_fd, (uint8_t *)buffer_reserve(&made, DELTA_BLOCK_BYTES));
        assert_true(size > 0);
        buffer_commit(&made, size);
    }
    assert_int_equal(made.size, new->size);
    assert_true(memcmp(buffer_text(&made), buffer_text(new), new->size) == 0);
    return delta_size;
}

static void test_any_edit_comes_out_as_it_went_in(void **state)
{
    (void)state;
    static const size_t sizes[] = { 0, 1, 23, 24, 25, 255, 257, 5000, 70000, MIB + 3 };
    static const size_t values[] = { 1, 2, 256 };
    for (size_t round = 0; round < 3 * COUNT_OF(sizes) * COUNT_OF(values); round++) {
        auto_buffer struct buffer old = { 0 }, new = { 0 };
        add_noise(&old, sizes[round % COUNT_OF(sizes)], values[round % COUNT_OF(values)]);
        for (size_t parts = 1 + below(6); parts--;) {
            size_t from = below(2) * below(old.size + 1);
            buffer_add(&new, buffer_text(&old) + from, below(old.size - from + 1));
            add_noise(&new, 1 + below(2) * below(600), 256);
        }
        for (size_t count = below(new.size / 8 + 1); count--;)
            new.data[below(new.size)]++;
        round_trip(&old, &new, round & 1);
    }
}

static void test_it_finds_its_way_back_after_a_long_insertion(void **state)
{
    (void)state;
    auto_buffer struct buffer old = { 0 }, new = { 0 };
    add_noise(&old, (size_t)2 * MIB, 256);
    add_noise(&new, (size_t)3 * MIB + 12345, 256);
    size_t inserted = new.size;
    buffer_add(&new, old.data, old.size);
    assert_in_range(round_trip(&old, &new, true), inserted, inserted + 1000);
}

static void test_a_table_whose_every_row_changed_is_followed(void **state)
{
    (void)state;
    auto_buffer struct buffer old = { 0 }, new = { 0 };
    add_noise(&old, MIB, 256);
    add_noise(&new, 48, 256);
    buffer_add(&new, old.data, old.size);
    for (size_t i = 0; i < new.size; i += 16)
        new.data[i] += 48;
    assert_true(round_trip(&old, &new, false) < 5000);
}

static void test_a_poor_delta_gives_way_only_to_a_waiting_link(void **state)
{
    (void)state;
    auto_buffer struct buffer old = { 0 }, new = { 0 };
    add_noise(&old, (size_t)5 * MIB, 256);
    buffer_add(&new, old.data, old.size);
    for (size_t i = 0; i < new.size; i += 3)
        new.data[i] = (char)below(256);
    assert_true(round_trip(&old, &new, false) < new.size * 2 / 5);
    assert_true(round_trip(&old, &new, true) > new.size * 2 / 3);
}

static void test_a_block_that_is_cut_or_does_not_fit_is_refused(void **state)
{
    (void)state;
    auto_buffer struct buffer old = { 0 }, delta = { 0 }, huge = { 0 };
    auto_free uint8_t *bytes = xalloc(DELTA_BLOCK_BYTES);
    add_noise(&old, 5000, 256);
    make_delta(fd_of(&old), &old, false, &delta);
    for (size_t size = 0; size < delta.size; size++)
        assert_false(delta_has_block(&(struct buffer){ delta.data, size }));
    auto_close int short_fd = fd_from_memory("base", old.data, old.size - 1);
    assert_int_equal(delta_apply_block(&delta, short_fd, bytes), 0);

    buffer_add(&huge, "\xff\xff\xff\xff\xff\xff\xff\xff", 8);
    assert_true(delta_has_block(&huge));
    assert_int_equal(delta_apply_block(&huge, short_fd, bytes), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_edit_comes_out_as_it_went_in),
        cmocka_unit_test(test_it_finds_its_way_back_after_a_long_insertion),
        cmocka_unit_test(test_a_table_whose_every_row_changed_is_followed),
        cmocka_unit_test(test_a_poor_delta_gives_way_only_to_a_waiting_link),
        cmocka_unit_test(test_a_block_that_is_cut_or_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
