/* The key builder, through the public API. */
#include <jansson.h>
#include <stdlib.h>

#include "base/cleanup.h"
#include "tests/unit/suites.h"

DEFINE_CLEANUP(oncecache_key *, oncecache_key_free)
DEFINE_CLEANUP(json_t *, json_decref)

static oncecache_key *key_begin(void) {
    oncecache_key *key;

    assert_ok(oncecache_key_new("name", &key));
    assert_ok(oncecache_key_add_text(key, "unit", "u"));
    assert_ok(oncecache_key_add_text(key, "compiler", "c"));
    assert_ok(oncecache_key_add_text(key, "target", "t"));
    return key;
}

static bool keys_end_equal(oncecache_key *left, oncecache_key *right) {
    assert_ok(oncecache_key_finish(left));
    assert_ok(oncecache_key_finish(right));
    bool equal = strcmp(oncecache_key_hex(left), oncecache_key_hex(right)) == 0;
    oncecache_key_free(left);
    oncecache_key_free(right);
    return equal;
}

/* Once with whole fields, and once a byte at a time. */
START_TEST(vectors_match) {
    AUTO(json_decref) json_t *vectors = json_load_file(TESTS_FOLDER "/key_vectors.json", 0, NULL);

    ck_assert_uint_ge(json_array_size(vectors), 9);
    for (size_t i = 0; i < json_array_size(vectors); i++) {
        AUTO(oncecache_key_free) oncecache_key *key = NULL;
        json_t *vector = json_array_get(vectors, i), *value;
        const char *name;

        assert_ok(oncecache_key_new(NULL, &key));
        json_object_foreach(json_object_get(vector, "fields"), name, value) {
            const char *text = json_string_value(value);
            assert_ok(_i == 0 ? oncecache_key_add(key, name, text, strlen(text))
                              : oncecache_key_append(key, name, NULL, 0));
            for (; _i == 1 && *text; text++)
                assert_ok(oncecache_key_append(key, name, text, 1));
        }
        assert_ok(oncecache_key_finish(key));
        ck_assert_str_eq(oncecache_key_hex(key), json_string_value(json_object_get(vector, "key")));
    }
}

START_TEST(required_field_may_be_neither_missing_nor_empty) {
    static const char *const required[] = {"unit", "compiler", "target"};
    AUTO(oncecache_key_free) oncecache_key *key = NULL;
    bool empty = _i / 3;

    assert_ok(oncecache_key_new(NULL, &key));
    for (int i = 0; i < 3; i++)
        if (i != _i % 3 || empty)
            assert_ok(oncecache_key_add_text(key, required[i], i == _i % 3 ? "" : "x"));
    ck_assert_int_eq(oncecache_key_finish(key), ONCECACHE_E_INVALID);
    assert_holds(oncecache_last_error(), required[_i % 3]);
    ck_assert_ptr_null(oncecache_key_digest(key));
}

START_TEST(ignored_failure_spoils_the_key) {
    AUTO(oncecache_key_free) oncecache_key *key = key_begin();

    ck_assert_int_eq(oncecache_key_add_file(key, "header", "/no/such/file"), ONCECACHE_E_SYSTEM);
    ck_assert_int_eq(oncecache_key_finish(key), ONCECACHE_E_SYSTEM);
    assert_holds(oncecache_last_error(), "/no/such/file: No such file");
}

START_TEST(field_may_not_repeat) {
    AUTO(oncecache_key_free) oncecache_key *key = key_begin();

    ck_assert_int_eq(_i ? oncecache_key_append(key, "unit", "x", 1)
                        : oncecache_key_add(key, "unit", "x", 1),
                     ONCECACHE_E_INVALID);
    assert_holds(oncecache_last_error(), "already has a field 'unit'");
}

static oncecache_key *key_dumping(const char *what, const char *folder) {
    oncecache_key *key = key_begin();

    assert_ok(oncecache_key_add_dump(key, "xla", what, folder));
    return key;
}

START_TEST(what_is_dumped_counts_and_where_does_not) {
    ck_assert(keys_end_equal(key_dumping("text", "here"), key_dumping("text", "/there")));
    ck_assert(!keys_end_equal(key_dumping("text", "here"), key_dumping("proto", "here")));
    ck_assert(!keys_end_equal(key_dumping("", "here"), key_begin()));
}

static oncecache_key *key_offering_ir(void) {
    oncecache_key *key = key_begin();

    assert_ok(oncecache_key_offer_ir(key, NULL, NULL));
    return key;
}

START_TEST(keeping_ir_counts_only_where_it_is_offered_and_asked_for) {
    unsetenv("ONCECACHE_KEEP_IR");
    ck_assert(keys_end_equal(key_offering_ir(), key_begin()));
    setenv("ONCECACHE_KEEP_IR", "1", 1);
    ck_assert(!keys_end_equal(key_offering_ir(), key_begin()));
}

void key_tests(TCase *tests) {
    tcase_add_loop_test(tests, vectors_match, 0, 2);
    tcase_add_loop_test(tests, required_field_may_be_neither_missing_nor_empty, 0, 6);
    tcase_add_test(tests, ignored_failure_spoils_the_key);
    tcase_add_loop_test(tests, field_may_not_repeat, 0, 2);
    tcase_add_test(tests, what_is_dumped_counts_and_where_does_not);
    tcase_add_test(tests, keeping_ir_counts_only_where_it_is_offered_and_asked_for);
}
