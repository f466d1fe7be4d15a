/* The daemon's settings. */
#include "daemon/config/settings_file.h"
#include "tests/unit/suites.h"

static Settings settings;

static Status settings_read_text(const char *text) {
    char path[PATH_MAX];

    assert_ok(path_format(path, "%s/test.conf", scratch_folder()));
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
    settings_init(&settings);
    return config_read(&settings, path, false);
}

START_TEST(defaults_are_the_documented_ones) {
    settings_init(&settings);
    ck_assert_uint_eq(settings.store_max_size, 20 * GIB);
    ck_assert_uint_eq(settings.memory_max_size, 4 * GIB);
    ck_assert_uint_eq(settings.lease_ttl_ms, 10000);
}

static const char *const good_files[] = {
    "[store]\nmax_size = 1.5 GiB\n[lease]\nttl = 60s\n",
    "\xef\xbb\xbf[Store]\r\nMax_Size=1536M\r\n\r\n[LEASE]\r\nTTL = 1 MIN",
    "[store]\rmax-size: 1.5g\r[lease]\rttl: 1m\r",
    "  [ store ]  # disk\n\tmax_size = \"1.5 GiB\" # quoted\n  [lease]\n   ttl = '60' ; so\n",
    "; old\n#max_size = 1G\nstore.max_size = 1.5G # plain\nlease.ttl = 1m ; too\n",
    "[store]\nmax size\xc2\xa0= “1.5\xc2\xa0GiB”\n[lease]\nttl=0h1m\n",
    "[store]\nmax_size = 1.5G\f\n\f\n\xef\xbb\xbf[lease]\nttl = '1m'\t;x\n",
};

START_TEST(file_is_read_as_typed) {
    assert_ok(settings_read_text(good_files[_i]));
    ck_assert_uint_eq(settings.store_max_size, 3 * GIB / 2);
    ck_assert_uint_eq(settings.lease_ttl_ms, 60000);
}

START_TEST(shared_namespaces_are_read) {
    assert_ok(settings_read_text("[namespace \"Team-A\"]\nread = root, @7 8\nmax_size = 1G\n"
                                 "[namespace.b]\npublish = *\n"));
    const SharedNamespace *team = settings_shared(&settings, "team-a");
    ck_assert(team && team->readers.count == 3 && team->publishers.count == 0);
    ck_assert(team->readers.items[0].id == 0 && !team->readers.items[0].is_group);
    ck_assert(team->readers.items[1].id == 7 && team->readers.items[1].is_group);
    ck_assert_uint_eq(settings_quota(&settings, "team-a"), GIB);
    ck_assert(settings_shared(&settings, "b")->publishers.everyone);
}

START_TEST(path_starts_at_the_file_and_may_hold_comment_signs) {
    assert_ok(settings_read_text("[store]\npath = \"a #1 ;2\"\n[server]\nsocket = /run/a#b\n"));
    assert_holds(settings.store_path, "/tmp/oncecache-unit-");
    ck_assert_str_eq(path_name(settings.store_path), "a #1 ;2");
    ck_assert_str_eq(settings.socket, "/run/a#b");
}

static const char *const commands[][2] = {
    {"\"/my dir/get\" --profile \"a b\" # ours", "\"/my dir/get\" --profile \"a b\""},
    {"get --role 'team #1' ; ours", "get --role 'team #1'"},
    {"sh -c \"a ; b\"", "sh -c \"a ; b\""},
    {"\"get --role r\"", "get --role r"},
    {"\"/bin/sh\"", "\"/bin/sh\""},
};

START_TEST(command_keeps_the_shells_quotes) {
    char text[128];

    snprintf(text, sizeof text, "[fleet]\ncredential_process = %s\n", commands[_i][0]);
    assert_ok(settings_read_text(text));
    ck_assert_str_eq(settings.fleet.credential_process, commands[_i][1]);
}

static const struct {
    const char *text, *words;
} bad_files[] = {
    {"[store]\n\nmax_size = lots\n", "test.conf:3: store.max_size: 'lots' is not a size"},
    {"[store]\nmax_size = 1,5G\n", "test.conf:2: store.max_size: '1,5G' is not a size"},
    {"[store]\nmax_size = 20\n", "test.conf:2: store.max_size: '20' needs a unit"},
    {"[store]\nmax_size_per_user = 5000\n", "'5000' needs a unit"},
    {"[namespace a]\nmax_size = 0.1\n", "'0.1' needs a unit"},
    {"[store]\nmax_age = 3M\n", "'3M' could be minutes or months"},
    {"[store]\npath = /data/$USER\n", "is not expanded"},
    {"[store]\nmax_age = 30\n", "test.conf:2: store.max_age: '30' needs a unit"},
    {"[store]\nmax_size =\n", "test.conf:2: store.max_size: the value is missing"},
    {"[store]\nmax_size = \"1G\n", "test.conf:2: quotes must enclose"},
    {"[store]\nmax_size = 1G\nMax-Size = 2G\n",
     "test.conf:3: store.Max_Size is already set on line 2"},
    {"[store] max_size = 1G\n", "test.conf:1: a [section] needs a line of its own"},
    {"[store]\npath = $HOME/x\n", "test.conf:2: store.path: '$HOME/x' is not expanded"},
    {"[lease]\nttl = 1ms\n", "test.conf:2: lease.ttl: '1ms' is below the minimum of 100 ms"},
    {"[store]\nmaxsize = 1G\n",
     "test.conf:2: there is no setting 'store.maxsize'; did you mean store.max_size?"},
    {"[memroy]\nmax_size = 1G\n", "did you mean memory.max_size?"},
    {"[store]\nttl = 1s\n", "did you mean lease.ttl?"},
    {"[namespace a]\nreaders = *\n", "did you mean namespace.NAME.read?"},
    {"[namespace a/b]\nread = *\n", "test.conf:2: the namespace 'a/b' is not"},
    {"[namespace a]\nread = no-such-user\n", "there is no user 'no-such-user'"},
    {"[limits]\nconnections = -1\n", "'-1' is not a whole number"},
    {"[store]\nmax_size\nttl = 1\n", "test.conf:2: expected"},
};

START_TEST(bad_file_names_its_line) {
    assert_fails(settings_read_text(bad_files[_i].text), ONCECACHE_E_INVALID, bad_files[_i].words);
}

void settings_tests(TCase *tests) {
    tcase_add_test(tests, defaults_are_the_documented_ones);
    tcase_add_loop_test(tests, file_is_read_as_typed, 0, COUNT_OF(good_files));
    tcase_add_test(tests, shared_namespaces_are_read);
    tcase_add_test(tests, path_starts_at_the_file_and_may_hold_comment_signs);
    tcase_add_loop_test(tests, command_keeps_the_shells_quotes, 0, COUNT_OF(commands));
    tcase_add_loop_test(tests, bad_file_names_its_line, 0, COUNT_OF(bad_files));
}
