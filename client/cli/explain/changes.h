/* What changed between two programs and their keys, as one line for each cause. */
#pragma once

#include "base/vector.h"
#include "client/cli/explain/summary.h"

/* What is known of one side. The summary may be empty. */
typedef struct Compiled {
    const Pb__Key *key;
    const Summary *summary;
} Compiled;

typedef struct Changes {
    Vector lines;          /* of char *, such as "the program changed: constant 0.001 → 0.003" */
    bool program_is_vague; /* it changed, and only its IRs could show where */
} Changes;

/* With `full`, no list is cut short. */
Status changes_find(Compiled before, Compiled after, bool full, Changes *changes);
void changes_clear_cleanup(Changes *changes);

/* How many causes there are apart from the program. It is quick, as it makes no text. */
size_t changes_count_beside_program(Compiled before, Compiled after);

/* Whether `oncecache cc` made it. */
bool key_is_of_cc(const Pb__Key *key);
