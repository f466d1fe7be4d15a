/* Text, names, sizes, durations and fractions. */
#include "base/quantity.h"
#include "base/text.h"
#include "client/cli/explain/key_diff.h"
#include "proto/bounds.h"
#include "proto/parts.h"
#include "tests/unit/suites.h"

typedef struct Quantity {
    const char *text;
    uint64_t value;
} Quantity;

static const Quantity sizes[] = {
    {"0", 0},
    {"4096", 4096},
    {"20G", 20 * GIB},
    {" 20 GiB ", 20 * GIB},
    {"1.5gb", 1500000000},
    {"512m", 512 * MIB},
    {".5k", 512},
    {"64Mi", 64 * MIB},
    {"3 bytes", 3},
};
static const char *const bad_sizes[] = {"",    "G",    "-1",     "1e3",  "0x10",       "1,5G",
                                        "1 2", "1G1M", "1.2.3G", "20 X", "9999999999T"};
static const Quantity durations[] = {
    {"0", 0},           {"30", 30000},          {"90s", 90000},
    {"2H", 7200000},    {"250ms", 250},         {"1.5 min", 90000},
    {"1h30m", 5400000}, {"1h 30 min", 5400000}, {"2 days", 172800000},
};
static const char *const bad_durations[] = {"", "soon", "-5s", "1h30", "5 parsecs", "1:30"};

static const Quantity fractions[] = {
    {"1", FRACTION_WHOLE},        {"100%", FRACTION_WHOLE},       {"0.1", FRACTION_WHOLE / 10},
    {"10%", FRACTION_WHOLE / 10}, {".5 %", FRACTION_WHOLE / 200},
};
static const char *const bad_fractions[] = {"",     "0",   "0%",   "10", "101%",
                                            "-0.1", "0,1", "1/10", "%",  "all"};

START_TEST(size_is_read_as_typed) {
    uint64_t value;
    assert_ok(size_parse(sizes[_i].text, &value));
    ck_assert_uint_eq(value, sizes[_i].value);
}

START_TEST(bad_size_is_refused) {
    assert_fails(size_parse(bad_sizes[_i], &(uint64_t){0}), ONCECACHE_E_INVALID, "is not a size");
}

START_TEST(duration_is_read_as_typed) {
    uint64_t value;
    assert_ok(duration_parse(durations[_i].text, &value));
    ck_assert_uint_eq(value, durations[_i].value);
}

START_TEST(bad_duration_is_refused) {
    assert_fails(duration_parse(bad_durations[_i], &(uint64_t){0}), ONCECACHE_E_INVALID,
                 "is not a duration");
}

START_TEST(fraction_is_read_as_typed) {
    uint64_t value;
    assert_ok(fraction_parse(fractions[_i].text, &value));
    ck_assert_uint_eq(value, fractions[_i].value);
}

START_TEST(bad_fraction_is_refused) {
    assert_fails(fraction_parse(bad_fractions[_i], &(uint64_t){0}), ONCECACHE_E_INVALID,
                 "is not a fraction");
}

START_TEST(quantities_are_written_for_people) {
    Readable written[] = {size_readable(1023),      size_readable(1536),
                          size_readable(20 * GIB),  duration_readable(999),
                          duration_readable(31249), duration_readable(5400000)};
    const char *expected[] = {"1023 B", "1.5 KiB", "20.0 GiB", "999 ms", "31.2 s", "90.0 min"};

    for (size_t i = 0; i < COUNT_OF(written); i++)
        ck_assert_str_eq(written[i].text, expected[i]);
}

static const struct {
    const char *text, *clean;
} unclean[] = {
    {"a\033[2Jb", "a?[2Jb"},
    {"one\ntwo", "one two"},
    {"\xc2\x9b", "??"} /* a C1 control */,
    {"\xc0\xaf", "??"} /* an overlong slash */,
    {"\xed\xa0\x80", "???"} /* a surrogate */,
    {"cut \xe2\x82", "cut ??"},
    {"\xf4\x90\x80\x80", "????"},
};

START_TEST(unclean_text_is_found_and_mended) {
    char out[32];

    ck_assert(!text_is_clean(unclean[_i].text));
    text_copy_clean(out, sizeof out, unclean[_i].text);
    ck_assert_str_eq(out, unclean[_i].clean);
}

START_TEST(text_is_cut_between_characters) {
    char out[6];

    ck_assert(text_is_clean("λ計😀"));
    text_copy_clean(out, sizeof out, "λλλ");
    ck_assert_str_eq(out, "λλ");
}

START_TEST(hex_takes_either_case_and_prefixes) {
    uint8_t bytes[3];
    char hex[7];

    ck_assert_int_eq(hex_decode(bytes, sizeof bytes, "aB9"), 3);
    ck_assert_str_eq(hex_encode(hex, bytes, sizeof bytes), "ab9000");
    ck_assert_int_eq(hex_decode(bytes, sizeof bytes, "0123456"), -1);
    ck_assert_int_eq(hex_decode(bytes, sizeof bytes, "0g"), -1);
}

static const char *const good_names[] = {"a", "xla/module.0.txt", "a..b", "...", "with space", "λ"};
static const char *const bad_names[] = {"",     "..", "../a", "a/..", "a/../b", "/a",
                                        "a//b", "a/", "./a",  "a\nb", "a\x7f",  "\xff"};

START_TEST(good_part_name_is_taken) {
    assert_ok(part_name_check(good_names[_i]));
}

START_TEST(bad_part_name_is_refused) {
    assert_fails(part_name_check(bad_names[_i]), ONCECACHE_E_INVALID, "the part name");
}

START_TEST(part_name_has_a_limit) {
    char name[PART_NAME_MAX + 2] = {0};

    assert_ok(part_name_check(memset(name, 'x', PART_NAME_MAX)));
    assert_fails(part_name_check(memset(name, 'x', PART_NAME_MAX + 1)), ONCECACHE_E_LIMIT, "1024");
}

static const struct {
    const char *before, *after, *change;
} changes[] = {
    {"jaxlib 0.9.0", "jaxlib 0.10.2", "jaxlib 0.9.0 → 0.10.2"},
    {"a=1, b=2, c=3", "a=1, b=5, d=4, e=5", "b=2 → 5, without c=3, with d=4, with e=5"},
    {"-c -O2 -g -DX=1", "-c -O3 -g -DX=2", "-O2 → -O3, -DX=1 → 2"},
    {"argument f32[8], result f32[]", "argument f32[16], result f32[]",
     "argument f32[8] → f32[16]"},
    {"argument f32[2] (3 times), argument f32[1]", "argument f32[2] (4 times), result f32[]",
     "argument f32[1] → f32[2], with result f32[]"},
    {"a, b (2 times)", "a, b (5 times)", "with b (3 times)"},
    {"", "a=1", "with a=1"},
    {"a, b", "b, a", "the same in another order"},
    {"build 0123456789abcdef0123456789abcdef", "build fedcba9876543210fedcba9876543210",
     "build 0123456789ab → fedcba987654"},
};

START_TEST(change_is_told_in_few_words) {
    char *change = change_describe(changes[_i].before, changes[_i].after);

    ck_assert_str_eq(change, changes[_i].change);
    free(change);
}

void text_tests(TCase *tests) {
    tcase_add_loop_test(tests, change_is_told_in_few_words, 0, COUNT_OF(changes));
    tcase_add_loop_test(tests, size_is_read_as_typed, 0, COUNT_OF(sizes));
    tcase_add_loop_test(tests, bad_size_is_refused, 0, COUNT_OF(bad_sizes));
    tcase_add_loop_test(tests, duration_is_read_as_typed, 0, COUNT_OF(durations));
    tcase_add_loop_test(tests, bad_duration_is_refused, 0, COUNT_OF(bad_durations));
    tcase_add_loop_test(tests, fraction_is_read_as_typed, 0, COUNT_OF(fractions));
    tcase_add_loop_test(tests, bad_fraction_is_refused, 0, COUNT_OF(bad_fractions));
    tcase_add_test(tests, quantities_are_written_for_people);
    tcase_add_loop_test(tests, unclean_text_is_found_and_mended, 0, COUNT_OF(unclean));
    tcase_add_test(tests, text_is_cut_between_characters);
    tcase_add_test(tests, hex_takes_either_case_and_prefixes);
    tcase_add_loop_test(tests, good_part_name_is_taken, 0, COUNT_OF(good_names));
    tcase_add_loop_test(tests, bad_part_name_is_refused, 0, COUNT_OF(bad_names));
    tcase_add_test(tests, part_name_has_a_limit);
}
