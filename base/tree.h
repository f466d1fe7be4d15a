/* Walking and removing a folder with all that is in it. Links are never followed. */
#pragma once

#include "base/error.h"

/* `relative` is the end of `path`, from below the root on. */
typedef void TreeVisitor(void *context, const char *path, const char *relative);

/* Visits each regular file, in the order of the names. */
Status tree_visit_files(const char *root, TreeVisitor *visit, void *context);

/* Removes what it can, and ignores errors. */
void tree_remove(const char *root);
