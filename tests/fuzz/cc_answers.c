/* What probes meet: plans, preprocessed text, lists of files, and scripts in a compiler's place. */
#include "client/cc/deps/assembler_report.h"
#include "client/cc/deps/driver_plan.h"
#include "client/cc/deps/inline_asm.h"
#include "client/cc/deps/module_id.h"
#include "client/cc/deps/preprocessed.h"
#include "client/cc/deps/scanner.h"
#include "tests/fuzz/fuzz.h"

static void plan_try(Arena *arena, CompilerFamily family, Bytes text) {
    DriverPlan plan;

    if (driver_plan_parse(arena, family, text, &plan) < 0)
        return;
    for (size_t i = 0; i < plan.count; i++)
        assert(plan.steps[i].count > 0 && !plan.steps[i].items[plan.steps[i].count]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(arena_clear) Arena arena = {0};
    Bytes text = {(const char *)data, size};
    Preprocessed preprocessed;

    plan_try(&arena, FAMILY_GCC, text);
    plan_try(&arena, FAMILY_NVCC, text);
    linker_depfile_parse(&arena, text);
    assert(!module_id_is_expected(text, true) || bytes_contain(text, "__attribute__((") ||
           bytes_contain(text, "namespace"));
    (void)assembler_report_check(&(CompilerArgs){.source = "k.c"}, text);
    bool may_read = inline_asm_may_read_files(text, false);
    assert(may_read || !bytes_start_with(text, "asm(\".incbin "));
    assert(may_read || !bytes_contain(text, "\nasm(\".incbin "));
    const char *target = script_forwards_to(&arena, text);
    assert(!target || (*target == '/' && bytes_contain(text, target) && !strchr(target, '$')));
    if (preprocessed_read(&arena, text, &preprocessed) >= 0)
        assert(preprocessed.files.count > 0);
    return 0;
}
