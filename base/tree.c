#include "base/tree.h"

#include <fts.h>
#include <string.h>

#include "base/cleanup.h"

DEFINE_CLEANUP(FTS *, fts_close)

static int node_compare(const FTSENT **left, const FTSENT **right) {
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

static FTS *tree_open(const char *root) {
    /* FTS_NOCHDIR, because other threads rely on the working folder. */
    return fts_open((char *const[]){(char *)root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, node_compare);
}

Status tree_visit_files(const char *root, TreeVisitor *visit, void *context) {
    AUTO(fts_close) FTS *tree = tree_open(root);
    Status status = ONCECACHE_OK;

    if (!tree)
        return error_from_errno("cannot read %s", root);
    for (const FTSENT *node; (node = fts_read(tree));) {
        if (node->fts_info == FTS_F && node->fts_level > 0)
            visit(context, node->fts_path, node->fts_path + strlen(root) + 1);
        if (node->fts_info == FTS_DNR || node->fts_info == FTS_ERR || node->fts_info == FTS_NS) {
            errno = node->fts_errno;
            status = error_from_errno("cannot read %s", node->fts_path);
        }
    }
    return status;
}

void tree_remove(const char *root) {
    AUTO(fts_close) FTS *tree = tree_open(root);

    for (const FTSENT *node; tree && (node = fts_read(tree));) {
        if (node->fts_info == FTS_DP || node->fts_info == FTS_DNR)
            rmdir(node->fts_path);
        else if (node->fts_info != FTS_D)
            unlink(node->fts_path);
    }
}
