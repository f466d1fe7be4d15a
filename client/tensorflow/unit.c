/*
 * The HLO that TensorFlow gives to XLA, as the key's unit. Names and source locations are left out:
 * they hold the install's path, and a counter of everything that the process has traced so far.
 * Instructions refer to each other by id, so the rest is the whole program.
 *
 * The same walk refuses programs that are more than their HLO.
 */
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "client/tensorflow/request.h"

/* From xla/service/hlo.proto. */
enum {
    FIELD_NAME = 1,
    MODULE_ENTRY_NAME = 2,
    MODULE_COMPUTATIONS = 3,
    MODULE_ID = 5,
    MODULE_STACK_FRAMES = 17,
    COMPUTATION_INSTRUCTIONS = 2,
    INSTRUCTION_OPCODE = 2,
    INSTRUCTION_METADATA = 7,
    INSTRUCTION_CALL_TARGET = 28,
};

/* XLA seeds each of these from a generator that all the compiles of a process share. Two loaded
 * programs could have the same seed, and so draw the same numbers. */
static const char *const random_opcodes[] = {"rng", "rng-get-and-update-state", NULL};

static const char *const communication_prefixes[] = {
    "all-",   "collective-", "ragged-all-", "reduce-scatter", "send", "recv",
    "infeed", "outfeed",     NULL,
};

/* XLA's own passes expand these. Any other target is code outside the key, and its arguments may
 * be addresses or handles of the process that compiled it. */
static const char *const expanded_targets[] = {
    "ApproxTopK", "Eigh", "ProductOfElementaryHouseholderReflectors", "Qr", "SetBound", "Sharding",
    "TopK",       NULL,
};

static Refusal instruction_check(Bytes instruction) {
    Bytes opcode = wire_find(instruction, INSTRUCTION_OPCODE);

    if (bytes_are_among(opcode, random_opcodes))
        return REFUSAL_RANDOM_STATE;
    for (const char *const *prefix = communication_prefixes; *prefix; prefix++)
        if (bytes_start_with(opcode, *prefix))
            return REFUSAL_COMMUNICATION;
    if (bytes_are(opcode, "custom-call") &&
        !bytes_are_among(wire_find(instruction, INSTRUCTION_CALL_TARGET), expanded_targets))
        return REFUSAL_CUSTOM_CALL;
    return CACHEABLE;
}

/* What is left out of one kind of message, and which field holds the next kind. */
typedef struct Level {
    uint64_t left_out[4];
    uint64_t inner;
} Level;

static const Level levels[] = {
    {{FIELD_NAME, MODULE_ENTRY_NAME, MODULE_ID, MODULE_STACK_FRAMES}, MODULE_COMPUTATIONS},
    {{FIELD_NAME}, COMPUTATION_INSTRUCTIONS},
    {{FIELD_NAME, INSTRUCTION_METADATA}},
};

static bool level_leaves_out(const Level *level, uint64_t number) {
    for (size_t i = 0; i < COUNT_OF(level->left_out); i++)
        if (level->left_out[i] == number)
            return true;
    return false;
}

/* No field has the number 0, so the marks around a message cannot be taken for one. */
// NOLINTNEXTLINE(misc-no-recursion): no deeper than `levels`
static Refusal message_add(oncecache_key *key, Bytes message, const Level *level) {
    if (!level->inner)
        TRY_CACHEABLE(instruction_check(message));
    oncecache_key_append(key, "unit", "\0", 1);
    for (WireField field; wire_next(&message, &field);)
        if (level->inner && field.number == level->inner)
            TRY_CACHEABLE(message_add(key, field.content, level + 1));
        else if (!level_leaves_out(level, field.number))
            oncecache_key_append(key, "unit", field.whole.data, field.whole.size);
    oncecache_key_append(key, "unit", "\1", 1);
    return message.size == 0 ? CACHEABLE : REFUSAL_NO_KEY;
}

Refusal unit_add(oncecache_key *key, Bytes module) {
    return message_add(key, module, levels);
}

Bytes unit_full_name(Bytes module) {
    return wire_find(module, FIELD_NAME);
}

/* "__inference_step_11[_XlaMustCompile=true].3", where 11 is the counter, gives "step". */
void unit_name(Bytes module, char *out, size_t capacity) {
    static const char prefix[] = "__inference_";
    Bytes name = unit_full_name(module);
    int skipped = bytes_start_with(name, prefix) ? (int)strlen(prefix) : 0;

    snprintf(out, capacity, "%.*s", (int)name.size - skipped, name.data + skipped);
    out[strcspn(out, "[.")] = '\0';
    char *counter = strrchr(out, '_');
    if (skipped && counter)
        *counter = '\0';
}
