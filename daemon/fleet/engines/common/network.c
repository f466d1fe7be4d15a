#include "daemon/fleet/engines/common/network.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/quantity.h"
#include "daemon/fleet/engines/common/url.h"

/* Keepalives detect a dead peer, and stop firewalls from dropping an idle connection. */
#define KEEPALIVE_IDLE_S 15L
#define KEEPALIVE_INTERVAL_S 5L
#define UNSENT_SIZE_MAX (128 * KIB)
#define RECEIVE_BUFFER_SIZE (256 * KIB)

static curl_socket_t on_open_socket(void *context, curlsocktype purpose,
                                    struct curl_sockaddr *address) {
    (void)context, (void)purpose;
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);

    /*
     * Otherwise the kernel buffers megabytes that seem sent, and a slow network then looks like a
     * server that does not answer.
     */
    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){UNSENT_SIZE_MAX}, sizeof(int));
    return fd;
}

/*
 * libcurl knows one path for the system's certificate authorities, that of the distribution it was
 * built for. The wheel's libcurl runs on any distribution. NULL if libcurl needs no help.
 */
static const char *system_ca_file(void) {
#if CURL_AT_LEAST_VERSION(7, 70, 0)
    static const char *const usual[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* RHEL, Fedora, Amazon Linux */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* Azure Linux, Photon */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    };
    const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);

    if (curl->age < CURLVERSION_SEVENTH || !curl->cainfo || access(curl->cainfo, F_OK) == 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (access(usual[i], F_OK) == 0)
            return usual[i];
#endif
    return NULL;
}

Status network_trust(CURL *handle, const char *ca_file) {
    if (!ca_file[0])
        return ONCECACHE_OK;
    curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);
    if (curl_easy_setopt(handle, CURLOPT_CAINFO, ca_file) != CURLE_OK)
        return error_set(ONCECACHE_E_INVALID, "this libcurl cannot use fleet.ca_file");
    return ONCECACHE_OK;
}

Status network_prepare_anonymous(CURL *handle, const Engine *engine, const char *url,
                                 char errbuf[CURL_ERROR_SIZE]) {
    const char *system_file = system_ca_file();

    errbuf[0] = '\0';
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, errbuf);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_OPENSOCKETFUNCTION, on_open_socket);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
    curl_easy_setopt(handle, CURLOPT_TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_SIZE);
    curl_easy_setopt(handle, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(handle, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* After a timeout, do not wait for the thread of a name lookup that hangs. */
    curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);
#endif
    if (system_file) {
        curl_easy_setopt(handle, CURLOPT_CAINFO, system_file);
        curl_easy_setopt(handle, CURLOPT_PROXY_CAINFO, system_file);
    }
    TRY(network_trust(handle, engine->settings->ca_file));
    return curl_easy_setopt(handle, CURLOPT_URL, url) == CURLE_OK ? ONCECACHE_OK
                                                                  : error_no_memory();
}

/* libcurl's own error does not tell a missing key from a wrong one. */
static Status file_check_readable(const char *path, const char *setting) {
    if (access(path, R_OK) == 0)
        return ONCECACHE_OK;
    error_format(errno, "cannot read %s (%s)", path, setting);
    return ONCECACHE_E_DENIED;
}

/* libcurl reads the files for each new connection, so a renewed certificate needs no restart. */
static Status certificate_offer(CURL *handle, const FleetSettings *settings, const char *url) {
    const char *key_file = settings->key_file[0] ? settings->key_file : settings->cert_file;

    if (!settings->cert_file[0])
        return error_set(ONCECACHE_E_INVALID, "fleet.key_file is set; set fleet.cert_file too");
    if (!url_has_scheme(url, "https"))
        return error_set(ONCECACHE_E_INVALID,
                         "fleet.cert_file is set, but the engine's address does not use TLS; start "
                         "it with rediss:// or https://");
    TRY(file_check_readable(settings->cert_file, "fleet.cert_file"));
    TRY(file_check_readable(key_file, "fleet.key_file"));
    /* Without a password, OpenSSL would ask the terminal for that of an encrypted key. */
    if (curl_easy_setopt(handle, CURLOPT_SSLCERT, settings->cert_file) != CURLE_OK ||
        curl_easy_setopt(handle, CURLOPT_SSLKEY, key_file) != CURLE_OK ||
        curl_easy_setopt(handle, CURLOPT_KEYPASSWD, "") != CURLE_OK)
        return error_set(ONCECACHE_E_INVALID, "this libcurl cannot use fleet.cert_file");
    return ONCECACHE_OK;
}

Status network_prepare(CURL *handle, const Engine *engine, const char *url,
                       char errbuf[CURL_ERROR_SIZE]) {
    const FleetSettings *settings = engine->settings;

    TRY(network_prepare_anonymous(handle, engine, url, errbuf));
    if (settings->cert_file[0] || settings->key_file[0])
        TRY(certificate_offer(handle, settings, url));
    return ONCECACHE_OK;
}

Status network_check_stopping(const Engine *engine) {
    if (engine->stopping)
        return error_set(ONCECACHE_E_UNAVAILABLE, "the daemon is stopping");
    return ONCECACHE_OK;
}

Status network_check_timeout(const Engine *engine, const char *server, uint64_t progress_at) {
    uint64_t timeout_ms = engine->settings->timeout_ms;

    TRY(network_check_stopping(engine));
    if (steady_ms() >= time_after(progress_at, timeout_ms))
        return error_set(ONCECACHE_E_UNAVAILABLE, "%s did not answer within %s (fleet.timeout)",
                         server, duration_readable(timeout_ms).text);
    return ONCECACHE_OK;
}

bool network_poll(int fd, short events) {
    return poll(&(struct pollfd){.fd = fd, .events = events}, 1, WAIT_SLICE_MS) > 0;
}

/* libcurl has no codes for TLS alerts, so they are recognised by OpenSSL's words. */
static const char *certificate_advice(const char *errbuf) {
    static const char demands[] = "demands a client certificate; set fleet.cert_file and "
                                  "fleet.key_file";
    static const char refuses[] = "refuses this host's certificate; set fleet.cert_file to one "
                                  "that is valid, and from an authority that the server trusts";
    static const struct {
        const char *alert, *advice;
    } alerts[] = {
        {"alert certificate required", demands},
        {"alert certificate", refuses}, /* expired, revoked or unknown */
        {"alert bad certificate", refuses},
        {"alert unsupported certificate", refuses},
        {"alert unknown ca", refuses},
        {"alert decrypt error", refuses}, /* from another authority of the same name */
        /* All that TLS 1.2 says about a missing certificate. */
        {"alert handshake failure",
         "refuses the TLS handshake; if it demands a client certificate, set fleet.cert_file and "
         "fleet.key_file"},
    };

    for (size_t i = 0; i < COUNT_OF(alerts); i++)
        if (strstr(errbuf, alerts[i].alert))
            return alerts[i].advice;
    return NULL;
}

bool network_certificate_refused(const char *errbuf) {
    return certificate_advice(errbuf);
}

Status network_error(const char *server, CURLcode code, const char *errbuf) {
    const char *cause = errbuf[0] ? errbuf : curl_easy_strerror(code);
    const char *advice = certificate_advice(errbuf);

    if (advice)
        return error_set(ONCECACHE_E_DENIED, "%s %s (%s)", server, advice,
                         strstr(errbuf, "alert "));
    /* The code for this differs between releases of libcurl. */
    if (strcasestr(errbuf, "private key"))
        return error_set(ONCECACHE_E_DENIED,
                         "the private key does not match fleet.cert_file, or is encrypted, or is "
                         "not in PEM; check fleet.key_file (%s)",
                         cause);
    switch (code) {
    case CURLE_SSL_CERTPROBLEM:
        return error_set(ONCECACHE_E_DENIED, "fleet.cert_file must hold a certificate in PEM: %s",
                         cause);
    case CURLE_OUT_OF_MEMORY:
        return error_no_memory();
    case CURLE_SSL_CACERT_BADFILE:
        return error_set(
            ONCECACHE_E_INVALID,
            "cannot read the certificate authorities: %s; check fleet.ca_file or an AWS "
            "profile's ca_bundle, or without them the package ca-certificates",
            cause);
    case CURLE_PEER_FAILED_VERIFICATION:
        return error_set(ONCECACHE_E_DENIED,
                         "cannot trust %s: %s; check the host's name, and fleet.ca_file", server,
                         cause);
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
        return error_set(ONCECACHE_E_PROTOCOL, "%s sent an invalid reply; check its address: %s",
                         server, cause);
    default:
        return error_set(ONCECACHE_E_UNAVAILABLE, "cannot reach %s: %s", server, cause);
    }
}
