#include "proto/message.h"

#include "base/cleanup.h"

#define ALLOCATION_OVERHEAD 32

static void *budget_allocate(void *context, size_t size) {
    size_t *left = context;

    if (size + ALLOCATION_OVERHEAD > *left)
        return NULL;
    *left -= size + ALLOCATION_OVERHEAD;
    return malloc(size);
}

static void budget_free(void *context, void *pointer) {
    (void)context;
    free(pointer);
}

Status message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                      void *message) {
    return message_unpack_within(UNPACK_BUDGET, type, data, size, message);
}

Status message_unpack_within(size_t budget, const ProtobufCMessageDescriptor *type,
                             const void *data, size_t size, void *message) {
    size_t left = budget;
    ProtobufCAllocator allocator = {budget_allocate, budget_free, &left};
    void *unpacked = protobuf_c_message_unpack(type, &allocator, size, data);

    if (!unpacked)
        return error_set(ONCECACHE_E_PROTOCOL, "garbled %s message", type->short_name);
    memcpy(message, &unpacked, sizeof unpacked);
    return ONCECACHE_OK;
}

Status message_pack(const void *message, size_t margin, uint8_t **data, size_t *size) {
    *size = margin + protobuf_c_message_get_packed_size(message);
    *data = malloc(MAX(*size, 1));
    if (!*data)
        return error_no_memory();
    protobuf_c_message_pack(message, *data + margin);
    return ONCECACHE_OK;
}

Status message_clone(const void *message, void *clone) {
    AUTO(free) uint8_t *data = NULL;
    size_t size;

    TRY(message_pack(message, 0, &data, &size));
    return message_unpack(((const ProtobufCMessage *)message)->descriptor, data, size, clone);
}

void message_drop_unknown(ProtobufCMessage *message) {
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        free(message->unknown_fields[i].data);
    free(take(message->unknown_fields));
    message->n_unknown_fields = 0;
}

void message_free(void *message) {
    if (message)
        protobuf_c_message_free_unpacked(message, NULL);
}

Status bytes_assign(ProtobufCBinaryData *field, const void *data, size_t size) {
    uint8_t *copy = malloc(size);

    if (!copy)
        return error_no_memory();
    free(field->data);
    *field = (ProtobufCBinaryData){.len = size, .data = memcpy(copy, data, size)};
    return ONCECACHE_OK;
}

Status string_assign(char **field, const char *text) {
    char *copy = strdup(text);

    if (!copy)
        return error_no_memory();
    if (*field != protobuf_c_empty_string)
        free(*field);
    *field = copy;
    return ONCECACHE_OK;
}
