/* Hands full buffers to a second thread, so that filling the next and working through the last
 * overlap. */
#pragma once

#include "base/files.h"

/* Small enough to stay in the processor's cache on the way. */
#define PIPELINE_BUFFER_SIZE (512 * KIB)

typedef struct Pipeline Pipeline;

/* Without `threaded`, or where there is no thread to be had, `sink` runs in pipeline_send(). */
Status pipeline_new(bool threaded, FileSink *sink, void *context, Pipeline **pipeline);

/* The buffer to fill next. */
void *pipeline_buffer(Pipeline *pipeline);
/* Each fails with the sink's first error, perhaps a few buffers late. */
Status pipeline_send(Pipeline *pipeline, size_t size);
Status pipeline_finish(Pipeline *pipeline);

/* Accepts NULL. */
void pipeline_free(Pipeline *pipeline);
