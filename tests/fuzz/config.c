/* The settings file, and with it sizes, durations, members and the cleaning of text. */
#include <string.h>

#include "base/text.h"
#include "daemon/config/settings_file.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Settings defaults, settings;
    FILE *file = size > 0 ? fmemopen((void *)data, size, "r") : NULL;

    if (!file)
        return 0;
    if (defaults.store_max_size == 0)
        settings_init(&defaults);
    settings = defaults;
    if (config_parse(&settings, file, "/fuzz.conf") < 0)
        assert(text_is_clean(error_message()) && strstr(error_message(), "/fuzz.conf:"));
    else
        assert(settings.store_max_size >= MIB && settings.lease_ttl_ms >= 100);
    fclose(file);
    return 0;
}
