/*
 * Compares a hit with a fresh compile, under `oncecache run --verify`.
 *
 * gcc and clang give the same bytes each time. nvcc puts its process id into the names of its
 * temporary files, so those digits are masked. Where random bytes cannot be masked, equal outputs
 * still verify the hit, but different ones count as not comparable. docs/verify.md has the reasons.
 */
#pragma once

#include "client/cc/context.h"

/* Whether to compile although there is a hit. Counts a hit in the sample that is not comparable. */
bool hit_should_verify(const CcContext *ctx, const oncecache_key *key);

/* `fresh` is the output file's contents. */
void hit_verify_output(const CcContext *ctx, const oncecache_key *key, const oncecache_entry *entry,
                       Bytes fresh);

/* A source that does not compile should have had no hit, so this is always a difference. */
void hit_verify_failure(const CcContext *ctx, const oncecache_key *key,
                        const oncecache_entry *entry, Bytes messages);
