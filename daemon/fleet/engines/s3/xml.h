/* As much XML as S3's answers need: the texts of elements that have no children. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/*
 * Finds the next `element` whose text is clean and fits, and returns where to go on. Returns NULL,
 * and leaves `text` empty, if there is none.
 */
const char *xml_next(const char *xml, const char *element, char *text, size_t capacity);

bool xml_has(const char *xml, const char *element);
