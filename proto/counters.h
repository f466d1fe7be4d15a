/* The one table of counters, for the daemon's statistics and every form of `oncecache stats`. */
#pragma once

#include "activity.pb-c.h"

typedef enum CounterUnit {
    UNIT_COUNT,
    UNIT_BYTES,
    UNIT_NS,
} CounterUnit;

/* X(constant, name on the wire and in JSON, unit, meaning) */
#define COUNTERS(X)                                                                                \
    X(HITS, "hits", UNIT_COUNT, "fetches and lookups that got an entry")                           \
    X(MISSES, "misses", UNIT_COUNT, "fetches and lookups that got none")                           \
    X(LEASES, "leases", UNIT_COUNT, "fetches told to compile and publish")                         \
    X(PASSES, "passes", UNIT_COUNT, "fetches told to compile for themselves")                      \
    X(PASSES_NO_WAIT, "passes_no_wait", UNIT_COUNT, "... as they could not wait")                  \
    X(PASSES_DEADLINE, "passes_deadline", UNIT_COUNT, "... after waiting as long as they could")   \
    X(PASSES_HOLDER_FAILED, "passes_holder_failed", UNIT_COUNT, "... as the compile had failed")   \
    X(PASSES_HOLDERS_DIED, "passes_holders_died", UNIT_COUNT, "... after two holders had died")    \
    X(PASSES_REJECTED, "passes_rejected", UNIT_COUNT, "... as the key's entries would not load")   \
    X(PASSES_READ_ONLY, "passes_read_only", UNIT_COUNT, "... as they may not publish here")        \
    X(FALLBACKS, "fallbacks", UNIT_COUNT, "compiles that went ahead without the daemon")           \
    X(WAITS, "waits", UNIT_COUNT, "fetches that waited for a compile")                             \
    X(PUBLISHES, "publishes", UNIT_COUNT, "publishes that won")                                    \
    X(PUBLISHES_LOST, "publishes_lost", UNIT_COUNT, "publishes that came second")                  \
    X(PUBLISHES_FAILED, "publishes_failed", UNIT_COUNT, "publishes that ended in an error")        \
    X(IMPORTS, "imports", UNIT_COUNT, "entries that came from an archive")                         \
    X(COPIES, "copies", UNIT_COUNT, "entries that came from another rank of a job")                \
    X(PEER_LOADS, "peer_loads", UNIT_COUNT, "executables loaded straight from another rank")       \
    X(JOINT_COMPILES, "joint_compiles", UNIT_COUNT, "compiles that a rank joined without a lease") \
    X(REPLACEMENTS, "replacements", UNIT_COUNT, "publishes that replaced an entry")                \
    X(REJECTED_HITS, "rejected_hits", UNIT_COUNT, "hits that would not load")                      \
    X(REJECTIONS, "rejections", UNIT_COUNT, "entries removed for that")                            \
    X(VERIFIED_HITS, "verified_hits", UNIT_COUNT, "hits compared with a fresh compile")            \
    X(DIFFERING_HITS, "differing_hits", UNIT_COUNT, "... that differed from it")                   \
    X(HOLDER_DEATHS, "holder_deaths", UNIT_COUNT, "leases whose holder died")                      \
    X(HOLDER_TIMEOUTS, "holder_timeouts", UNIT_COUNT, "leases whose holder went silent")           \
    X(REVOCATIONS, "revocations", UNIT_COUNT, "leases revoked by hand")                            \
    X(UNDUMPED_HITS, "undumped_hits", UNIT_COUNT, "hits whose dumps another run had written")      \
    X(DISK_READS, "disk_reads", UNIT_COUNT, "entries read and decompressed")                       \
    X(PREFETCHES, "prefetches", UNIT_COUNT, "entries brought into memory ahead of a job")          \
    X(DAMAGED, "damaged", UNIT_COUNT, "entries dropped as they failed their digest")               \
    X(UNWRITTEN, "unwritten", UNIT_COUNT, "writes of an entry that failed")                        \
    X(NEVER_WRITTEN, "never_written", UNIT_COUNT,                                                  \
      "entries that left memory without reaching the disk")                                        \
    X(EVICTIONS, "evictions", UNIT_COUNT, "entries evicted for room")                              \
    X(EVICTIONS_DISK, "evictions_disk", UNIT_COUNT, "... as the disk was nearly full")             \
    X(EVICTIONS_QUOTA, "evictions_quota", UNIT_COUNT, "... to keep the namespace's quota")         \
    X(EVICTIONS_GC, "evictions_gc", UNIT_COUNT, "... by `oncecache gc`")                           \
    X(ATTACHMENT_EVICTIONS, "attachment_evictions", UNIT_COUNT,                                    \
      "entries that lost their attachments")                                                       \
    X(EXPIRED, "expired", UNIT_COUNT, "entries evicted for store.max_age")                         \
    X(REMOVALS, "removals", UNIT_COUNT, "entries removed by hand")                                 \
    X(FLEET_HITS, "fleet_hits", UNIT_COUNT, "entries that came from the fleet")                    \
    X(FLEET_MISSES, "fleet_misses", UNIT_COUNT, "keys that the fleet had no entry for")            \
    X(FLEET_WAITS, "fleet_waits", UNIT_COUNT, "keys that another host was compiling")              \
    X(FLEET_UPLOADS, "fleet_uploads", UNIT_COUNT, "entries that went to the fleet")                \
    X(FLEET_BYTES_IN, "fleet_received_bytes", UNIT_BYTES, "compressed bytes from the fleet")       \
    X(FLEET_BYTES_OUT, "fleet_sent_bytes", UNIT_BYTES, "compressed bytes to the fleet")            \
    X(FLEET_SKIPS, "fleet_skips", UNIT_COUNT, "misses while the fleet was down, or too busy")      \
    X(FLEET_REFUSED, "fleet_refused", UNIT_COUNT,                                                  \
      "fleet entries that were forged, moved or damaged")                                          \
    X(FLEET_INCOMPLETE, "fleet_incomplete", UNIT_COUNT,                                            \
      "fleet entries that the engine had partly evicted")                                          \
    X(FLEET_UPLOADS_LOST, "fleet_uploads_lost", UNIT_COUNT,                                        \
      "uploads that came second, or met a tombstone")                                              \
    X(FLEET_UPLOADS_DROPPED, "fleet_uploads_dropped", UNIT_COUNT, "uploads that were given up")    \
    X(SAVED_NS, "saved_ns", UNIT_NS, "the compile times of all hits, added up")                    \
    X(VERIFIED_NS, "verified_ns", UNIT_NS, "... but that verifying them spent all the same")       \
    X(COMPILE_NS, "compile_ns", UNIT_NS, "compile time that publishes reported")                   \
    X(WAITED_NS, "waited_ns", UNIT_NS, "time that fetches waited for compiles")                    \
    X(SPARED_NS, "spared_ns", UNIT_NS, "CPU time that hits spared, less what the cache used")      \
    X(JOB_SAVED_NS, "job_saved_ns", UNIT_NS, "time that the cache took off the clocks of jobs")    \
    X(JOB_LOST_NS, "job_lost_ns", UNIT_NS, "time that it added to them, to subtract from that")    \
    X(UNCACHED_NS, "uncached_ns", UNIT_NS, "time spent on compiles that were not cached")          \
    X(COMPILING, "compiling", UNIT_COUNT, "leases held now")                                       \
    X(WAITING, "waiting", UNIT_COUNT, "fetches waiting now")                                       \
    X(WRITING, "writing", UNIT_COUNT, "entries on their way to the disk now")                      \
    X(ENTRIES, "entries", UNIT_COUNT, "entries now")                                               \
    X(STORED_BYTES, "stored_bytes", UNIT_BYTES, "their size in the store")                         \
    X(PINNED_BYTES, "pinned_bytes", UNIT_BYTES, "... of which is pinned")                          \
    X(MEMORY_BYTES, "memory_bytes", UNIT_BYTES, "their copies in memory")

typedef enum Counter {
#define X(constant, name, unit, meaning) COUNTER_##constant,
    COUNTERS(X)
#undef X
    COUNTER_COUNT,
    /* The rest are gauges: current values, not counts of events. */
    COUNTER_FIRST_GAUGE = COUNTER_COMPILING,
} Counter;

typedef struct CounterInfo {
    const char *name;
    CounterUnit unit;
    const char *meaning;
} CounterInfo;

extern const CounterInfo counter_table[COUNTER_COUNT];

/* NULL for a counter that the daemon does not have. */
const Pb__Counter *counters_find(const Pb__Counters *counters, Counter counter);
/* Zero for a counter that the daemon does not have. */
uint64_t counters_get(const Pb__Counters *counters, Counter counter);

/* X(constant, name, meaning) */
#define HISTOGRAMS(X)                                                                              \
    X(HIT, "hit", "from a fetch, or the end of its wait, to its hit")                              \
    X(WAIT, "wait", "of waits for another worker's compile")                                       \
    X(COMPILE, "compile", "of compiles that were published")                                       \
    X(PUBLISH, "publish", "from a publish to its entry being visible")

typedef enum HistogramKind {
#define X(constant, name, meaning) HISTOGRAM_##constant,
    HISTOGRAMS(X)
#undef X
    HISTOGRAM_COUNT,
} HistogramKind;

extern const CounterInfo histogram_table[HISTOGRAM_COUNT];
