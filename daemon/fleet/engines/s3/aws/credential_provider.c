#include "daemon/fleet/engines/s3/aws/credential_provider.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"
#include "daemon/fleet/engines/common/network.h"
#include "daemon/fleet/engines/common/secret_file.h"
#include "daemon/fleet/engines/s3/aws/credential_process.h"

/* Renewal starts this long before the expiry, and the old ones serve until it has worked. */
#define RENEWAL_LEAD_MS (UINT64_C(5) * 60 * 1000)
/* Some sources give the same ones until their last minute. */
#define RENEWAL_PAUSE_MS 20000
/* A credential_process may take this many times fleet.timeout. */
#define PROCESS_PATIENCE 15
#define PROCESS_POLL_MS 5

struct Keyring {
    const EngineSite *site;
    pthread_mutex_t lock; /* never held during a wait */
    Credentials credentials;
    uint64_t edition;
    bool trusted;
    uint64_t sought_at;
    Process process;
};

Status keyring_new(const EngineSite *site, Keyring **keyring) {
    if (!(*keyring = calloc(1, sizeof **keyring)))
        return error_no_memory();
    (*keyring)->site = site;
    pthread_mutex_init(&(*keyring)->lock, NULL);
    return ONCECACHE_OK;
}

void keyring_free(Keyring *keyring) {
    process_end(&keyring->process);
    pthread_mutex_destroy(&keyring->lock);
    explicit_bzero(keyring, sizeof *keyring);
    free(keyring);
}

/* ---- The sources, in their order ---- */

static Status provision_from_file(Provision *provision, const char *path, const char *profile) {
    AUTO(secret_text_free) char *text = NULL;

    TRY(secret_file_read(path, &text));
    return provision_from_profile(provision, text, profile, path);
}

/* MISS also if there is no such file. */
static Status provision_from_home(Provision *provision, const char *variable, const char *name,
                                  const char *profile) {
    const char *path = getenv(variable), *home = getenv("HOME");
    char usual[PATH_MAX];

    if (!path || !*path) {
        if (!text_is_set(home))
            return ONCECACHE_MISS;
        TRY(path_format(usual, "%s/.aws/%s", home, name));
        path = usual;
    }
    return access(path, F_OK) < 0 ? ONCECACHE_MISS : provision_from_file(provision, path, profile);
}

static Status provision_find(Provision *provision, const FleetSettings *settings) {
    const char *profile = settings->profile[0] ? settings->profile : getenv("AWS_PROFILE");
    Status status = ONCECACHE_MISS;

    if (!text_is_set(profile))
        profile = "default";
    if (settings->credential_process[0]) {
        memcpy(provision->command, settings->credential_process, SETTING_TEXT_SIZE);
        return ONCECACHE_OK;
    }
    if (settings->credentials_file[0]) {
        status = provision_from_file(provision, settings->credentials_file, profile);
        if (status != ONCECACHE_MISS)
            return status;
        return error_set(ONCECACHE_E_DENIED,
                         "%s has neither keys nor a credential_process under [%s]",
                         settings->credentials_file, profile);
    }
    if (!settings->profile[0])
        status = credentials_from_environment(&provision->credentials);
    if (status == ONCECACHE_MISS)
        status =
            provision_from_home(provision, "AWS_SHARED_CREDENTIALS_FILE", "credentials", profile);
    if (status == ONCECACHE_MISS)
        status = provision_from_home(provision, "AWS_CONFIG_FILE", "config", profile);
    if (status != ONCECACHE_MISS)
        return status;
    return error_set(ONCECACHE_E_DENIED,
                     "no credentials for S3 (profile '%s'): set fleet.credentials_file or, for a "
                     "role or single sign-on, fleet.credential_process, such as "
                     "'aws configure export-credentials'",
                     profile);
}

/* ---- Renewal ---- */

static bool credentials_last(const Credentials *credentials, uint64_t ms) {
    return credentials->expires_at == 0 || calendar_ms() + ms < credentials->expires_at;
}

static void keyring_adopt(Keyring *keyring, const Credentials *fresh) {
    const Credentials *old = &keyring->credentials;

    if (strcmp(old->key_id, fresh->key_id) != 0 || strcmp(old->secret, fresh->secret) != 0 ||
        strcmp(old->token, fresh->token) != 0)
        keyring->edition++;
    keyring->credentials = *fresh;
    keyring->trusted = true;
}

/* One step. PENDING while a process runs. */
static Status keyring_renew(Keyring *keyring) {
    const FleetSettings *settings = keyring->site->settings;
    AUTO(provision_wipe) Provision provision = {0};

    if (!keyring->process.pid) {
        keyring->sought_at = steady_ms();
        TRY(provision_find(&provision, settings));
        if (provision.command[0])
            TRY(process_start(&keyring->process, provision.command,
                              MIN(settings->timeout_ms, UINT32_MAX) * PROCESS_PATIENCE));
    }
    if (keyring->process.pid) {
        Status status = process_collect(&keyring->process, &provision.credentials);
        if (status != ONCECACHE_OK)
            return status;
    }
    /* Even if they seem expired: whose clock is right is for the server to say. */
    keyring_adopt(keyring, &provision.credentials);
    return ONCECACHE_OK;
}

static Status keyring_update(Keyring *keyring) {
    if (!keyring->trusted || !credentials_last(&keyring->credentials, 0))
        return keyring_renew(keyring);
    if (keyring->process.pid || (!credentials_last(&keyring->credentials, RENEWAL_LEAD_MS) &&
                                 steady_ms() - keyring->sought_at >= RENEWAL_PAUSE_MS))
        keyring_renew(keyring);
    return ONCECACHE_OK;
}

Status keyring_get(Keyring *keyring, uint64_t since, Credentials *credentials, uint64_t *edition) {
    const struct timespec pause = timespec_from_ms(PROCESS_POLL_MS);

    for (;;) {
        pthread_mutex_lock(&keyring->lock);
        Status status = keyring_update(keyring);
        *credentials = keyring->credentials;
        *edition = keyring->edition;
        pthread_mutex_unlock(&keyring->lock);
        if (status != ONCECACHE_PENDING)
            return status;
        TRY(network_check_patience(keyring->site, "the credential_process", since));
        nanosleep(&pause, NULL);
    }
}

void keyring_doubt(Keyring *keyring, uint64_t edition) {
    pthread_mutex_lock(&keyring->lock);
    if (keyring->edition == edition)
        keyring->trusted = false;
    pthread_mutex_unlock(&keyring->lock);
}
