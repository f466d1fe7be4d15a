/*
 * Stands where a JIT would, in place of the CUDA or HIP runtime: prints a key for each wrapper that
 * a program registers, and the hashes of the units behind it. For CUDA, link with
 * --wrap=__cudaRegisterFatBinary.
 */
#include <stdio.h>
#include <stdlib.h>

#include <oncecache/oncecache.h>

static void check(oncecache_status status) {
    if (status < 0) {
        fprintf(stderr, "%s\n", oncecache_last_error());
        exit(1);
    }
}

static void wrapper_print(const void *wrapper) {
    uint8_t digest[ONCECACHE_KEY_SIZE];
    oncecache_fatbin *fatbin;
    oncecache_key *key;

    check(oncecache_fatbin_from_pointer(wrapper, &fatbin));
    check(oncecache_key_new(NULL, &key));
    oncecache_key_add_fatbin(key, "unit", fatbin);
    oncecache_key_add_text(key, "compiler", "c");
    oncecache_key_add_text(key, "target", "t");
    check(oncecache_key_finish(key));
    fputs(oncecache_key_hex(key), stdout);
    for (size_t i = 0; oncecache_fatbin_unit(fatbin, i, NULL); i++) {
        check(oncecache_fatbin_digest(fatbin, i, digest));
        for (size_t j = 0; j < sizeof digest; j++)
            printf("%s%02x", j == 0 ? " " : "", digest[j]);
    }
    putchar('\n');
    oncecache_key_free(key);
    oncecache_fatbin_free(fatbin);
}

#ifdef HIP
void **__hipRegisterFatBinary(void *wrapper) {
    wrapper_print(wrapper);
    return wrapper;
}
#else
void **__real___cudaRegisterFatBinary(void *wrapper);
void **__wrap___cudaRegisterFatBinary(void *wrapper);

void **__wrap___cudaRegisterFatBinary(void *wrapper) {
    wrapper_print(wrapper);
    return __real___cudaRegisterFatBinary(wrapper);
}
#endif
