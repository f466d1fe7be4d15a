/* Hands full buffers to a second thread, so that filling the next and working through the last
 * overlap. */
#pragma once

#include "base/files.h"

/* Small enough to stay in the processor's cache on the way. */
#define CONVEYOR_BUFFER_SIZE (512 * KIB)

typedef struct Conveyor Conveyor;

/* Without `threaded`, or where there is no thread to be had, `sink` runs in conveyor_send(). */
Status conveyor_new(bool threaded, FileSink *sink, void *context, Conveyor **conveyor);

/* The buffer to fill next. */
void *conveyor_buffer(Conveyor *conveyor);
/* Each fails with the sink's first error, perhaps a few buffers late. */
Status conveyor_send(Conveyor *conveyor, size_t size);
Status conveyor_finish(Conveyor *conveyor);

/* Accepts NULL. */
void conveyor_free(Conveyor *conveyor);
