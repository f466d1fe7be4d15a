/*
 * Writes an entry to the store, on the writer thread.
 *
 * 1. Check that the entry can fit, before anything is evicted for it.
 * 2. Take a new serial, which is listed as garbage.
 * 3. Write the required parts, the attachments and their index, over as many commits as that takes.
 * 4. Write the record, and take the serial off the garbage list.
 *
 * Readers see nothing before step 4 is committed. After a failure or a crash, the chunks that were
 * written are collected as garbage. Attachments that do not fit are listed as evicted.
 */
#pragma once

#include "daemon/store/entry.h"
#include "daemon/store/writer.h"

/* For a tombstone, this deletes the record. The caller commits the last step. */
Status entry_save(Batch *batch, const Entry *entry);
