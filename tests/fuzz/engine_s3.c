/* A response from S3: its headers, its XML, and the error that is made of it. */
#include <string.h>

#include "base/text.h"
#include "daemon/fleet/engines/engine.h"
#include "daemon/fleet/engines/s3/response.h"
#include "tests/fuzz/fuzz.h"

#define LIMIT 1024

static void listing_check(const char *xml) {
    char key[64], name[ENGINE_NAME_SIZE], names[2][ENGINE_NAME_SIZE] = {"", ""};

    while ((xml = xml_next(xml, "Key", key, sizeof key))) {
        assert(text_is_clean(key));
        if (name_from_key(name, CELL_FOLDER, key, strlen(key)) && names_add(names, "", name))
            assert(name_check(names[1]) == ONCECACHE_OK && strcmp(names[0], names[1]) != 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Response response = {0};
    bool in_head = true, going = true;

    /* Line by line, as libcurl hands over a head. */
    for (size_t done = 0, length; going && done < size; done += length) {
        const char *line = (const char *)data + done, *end = memchr(line, '\n', size - done);

        length = end ? (size_t)(end - line) + 1 : size - done;
        going = in_head ? response_add_header(&response, line, length)
                        : response_add_body(&response, line, length, LIMIT);
        in_head = in_head && length > 2;
    }
    assert(!response_is_success(&response) || response.body.capacity <= LIMIT + 1);
    assert(text_is_clean(response.etag.text) && !strpbrk(response.etag.text, "<&"));
    response_finish(&response, true);
    assert(response_error("server", "GET", &response) < 0);
    listing_check(response_text(&response));
    free(response.body.data);
    return 0;
}
