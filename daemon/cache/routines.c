#include "daemon/cache/routines.h"

#include "proto/message.h"

static bool digests_hold(ProtobufCBinaryData digests, const uint8_t digest[DIGEST_SIZE]) {
    for (size_t offset = 0; offset < digests.len; offset += DIGEST_SIZE)
        if (memcmp(digests.data + offset, digest, DIGEST_SIZE) == 0)
            return true;
    return false;
}

bool sequence_add(Sequence *sequence, const uint8_t digest[DIGEST_SIZE], uint64_t size) {
    if (sequence->count == ROUTINE_KEYS_MAX ||
        digests_hold(bytes_view(sequence->digests, sequence->count * DIGEST_SIZE), digest))
        return false;
    sequence->sizes[sequence->count] = size;
    memcpy(sequence->digests[sequence->count++], digest, DIGEST_SIZE);
    return true;
}

void sequence_add_routine(Sequence *sequence, const Pb__Routine *routine, uint64_t *room) {
    for (size_t i = 0; routine && i < routine->n_sizes; i++)
        if (routine->sizes[i] <= *room &&
            sequence_add(sequence, routine->digests.data + i * DIGEST_SIZE, routine->sizes[i]))
            *room -= routine->sizes[i];
}

static uint64_t sizes_sum(const uint64_t *sizes, size_t count) {
    uint64_t sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += sizes[i];
    return sum;
}

bool routine_is_outdated(const Pb__Routine *routine, const Sequence *used, bool ended) {
    for (size_t i = 0; i < used->count; i++)
        if (!routine || !digests_hold(routine->digests, used->digests[i]))
            return true;
    return ended && used->count > 0 &&
           sizes_sum(used->sizes, used->count) < sizes_sum(routine->sizes, routine->n_sizes) / 2;
}

bool routine_is_sound(const Pb__Routine *routine) {
    return routine && routine->name.len == DIGEST_SIZE && routine->n_sizes <= ROUTINE_KEYS_MAX &&
           routine->digests.len == routine->n_sizes * DIGEST_SIZE;
}

static Pb__Routine *routines_take_at(Routines *routines, size_t index) {
    Pb__Routine *routine = routines->items[index];

    for (routines->count--; index < routines->count; index++)
        routines->items[index] = routines->items[index + 1];
    return routine;
}

static Pb__Routine *routines_take(Routines *routines, ProtobufCBinaryData name) {
    for (size_t i = 0; i < routines->count; i++)
        if (bytes_equal(routines->items[i]->name, name))
            return routines_take_at(routines, i);
    return NULL;
}

const Pb__Routine *routines_find(Routines *routines, ProtobufCBinaryData name) {
    Pb__Routine *routine = routines_take(routines, name);

    if (routine)
        routines->items[routines->count++] = routine;
    return routine;
}

void routines_keep(Routines *routines, const Pb__Routine *routine) {
    Pb__Routine *copy;

    if (!routine_is_sound(routine) || message_clone(routine, &copy) < 0)
        return;
    message_free(routines_take(routines, copy->name));
    if (routines->count == ROUTINES_MAX)
        message_free(routines_take_at(routines, 0));
    routines->items[routines->count++] = copy;
}

void routines_clear(Routines *routines) {
    while (routines->count > 0)
        message_free(routines->items[--routines->count]);
}
