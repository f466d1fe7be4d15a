/* AWS's credentials and config files, and what a credential_process prints. */
#include "base/text.h"
#include "daemon/fleet/engines/s3/aws/credentials.h"
#include "tests/fuzz/fuzz.h"

/* The seeds' secret. */
#define SECRET "hunter2"

static void outcome_check(Status status, const Credentials *credentials) {
    if (status < 0)
        assert(status == ONCECACHE_E_DENIED && !strstr(error_message(), SECRET));
    else
        assert(text_is_clean(credentials->key_id) && text_is_clean(credentials->token) &&
               !credentials->key_id[0] == !credentials->secret[0]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(free) char *text = strndup((const char *)data, size);
    Credentials printed = {0};
    CredentialSource source = {0};

    outcome_check(credentials_from_json(&printed, text), &printed);
    outcome_check(credential_source_from_profile(&source, text, "default", "/credentials"),
                  &source.credentials);
    return 0;
}
