/* The flags of gcc and clang. */
#include "client/cc/args/flags.h"

/* A name that ends in '=' takes a value, after the '=' or as the next word. */
static const char linker_flags[] =
    "-rpath= --rpath= -soname= --soname= -h= -z= -u= --undefined= --wrap= --exclude-libs= "
    "--hash-style= --icf= --sort-section= -O0 -O1 -O2 -O3 -s -S -x -E -l* -L* --as-needed "
    "--no-as-needed --whole-archive --no-whole-archive --start-group --end-group -( -) "
    "--push-state --pop-state -Bstatic -Bdynamic -Bsymbolic -Bsymbolic-functions --gc-sections "
    "--no-gc-sections --no-undefined --allow-shlib-undefined --allow-multiple-definition "
    "--export-dynamic --enable-new-dtags --disable-new-dtags --sort-common --strip-all "
    "--strip-debug --discard-all --eh-frame-hdr --fatal-warnings --no-relax --relax --warn-common "
    "--build-id --build-id=sha1 --build-id=md5 --build-id=none";

static const char assembler_flags[] =
    "--noexecstack --64 --fatal-warnings --no-warn -W -march=* -mtune=* -mbig-obj "
    "-mrelax-relocations=* -mbranches-within-32B-boundaries";

const Flag gcc_flags[] = {
    {"-c -S -E -shared", FORM_ALONE, ROLE_MODE},
    {"-o", FORM_EITHER, ROLE_OUTPUT},
    {"-x", FORM_EITHER, ROLE_LANGUAGE},
    {"-MD -MMD", FORM_ALONE, ROLE_DEPFILE},
    {"-MP", FORM_ALONE, ROLE_DEPFILE_STYLE},
    {"-MT -MQ", FORM_EITHER, ROLE_DEPFILE_TARGET},
    {"-MF", FORM_EITHER, ROLE_DEPFILE_PATH},
    {"-save-temps --save-temps -save-temps=cwd -save-temps=obj", FORM_ALONE, ROLE_DUMP},
    {"-M -MM -v -### --version --help* -dump* -print-* --print-* -fsyntax-only", FORM_ALONE,
     ROLE_NO_COMPILE},

    {"-include -imacros -include-pch --sysroot", FORM_SEPARATE, ROLE_SEARCH},
    {"-I -L -B -isystem -iquote -idirafter -isysroot --sysroot= --gcc-toolchain=", FORM_EITHER,
     ROLE_SEARCH},
    {"-D -U -l", FORM_EITHER, ROLE_KEYED},
    {"--param -target", FORM_SEPARATE, ROLE_KEYED},
    {"-Wl,", FORM_EITHER, ROLE_KEYED, linker_flags},
    {"-Xlinker", FORM_SEPARATE, ROLE_KEYED, linker_flags},
    {"-Wa,", FORM_EITHER, ROLE_KEYED, assembler_flags},
    {"-Xassembler", FORM_SEPARATE, ROLE_KEYED, assembler_flags},
    {"-Wp,", FORM_EITHER, ROLE_KEYED, "-D* -U*"},
    {"-Xpreprocessor", FORM_SEPARATE, ROLE_KEYED, "-D* -U* -fopenmp"},
    {"-Xclang", FORM_SEPARATE, ROLE_KEYED, "-fopenmp -fno-pch-timestamp"},

    {"-g0", FORM_ALONE, ROLE_KEYED},
    {"-g -g1 -g2 -g3 -ggdb* -gdwarf* -gline-tables-only -gcolumn-info -gno-* -gstrict-dwarf",
     FORM_ALONE, ROLE_DEBUG},
    {"-fdebug-prefix-map= -ffile-prefix-map=", FORM_EITHER, ROLE_PREFIX_MAP},
    {"-gz -gz=* -fsanitize=* -fmacro-prefix-map=*", FORM_ALONE, ROLE_EMBEDS_PATHS},

    /* Among the families below, these few hold other flags, or depend on files that are not read.
     */
    {"-mllvm* -module* -mcpu=help -mtune=help -Wmissing-include-dirs -Werror=missing-include-dirs",
     FORM_ALONE, ROLE_UNKNOWN},
    {"-O* -W* -m* -std=* --std=* -stdlib=* -rtlib=* --target=* --param=* -w -ansi -pedantic "
     "-pedantic-errors -pthread -pipe -pg -s -rdynamic -pie -no-pie -nostdinc -nostdinc++ "
     "-nostdlib -nostdlib++ -nodefaultlibs -nostartfiles -static-libgcc -static-libstdc++ "
     "-shared-libgcc -Qunused-arguments -fuse-ld=bfd -fuse-ld=gold -fuse-ld=lld -fuse-ld=mold "
     "-fno-lto",
     FORM_ALONE, ROLE_KEYED},
    {0},
};

const char gcc_features[] =
    /* Linkage and layout */
    "PIC pic PIE pie plt common visibility visibility-inlines-hidden semantic-interposition "
    "function-sections data-sections merge-* tls-model gnu-unique ident addrsig align-* "
    "asynchronous-unwind-tables unwind-tables omit-frame-pointer zero-initialized-in-bss "
    "random-seed jump-tables toplevel-reorder keep-inline-functions pack-struct "
    /* Languages */
    "exceptions cxx-exceptions non-call-exceptions rtti threadsafe-statics use-cxa-atexit "
    "permissive builtin* freestanding hosted signed-char unsigned-char short-enums short-wchar "
    "char8_t concepts* coroutines constexpr-* template-* sized-deallocation aligned-new "
    "aligned-allocation elide-constructors operator-names ms-extensions gnu89-inline gnu-keywords "
    "abi-version clang-abi-compat lax-vector-conversions ext-numeric-literals bracket-depth "
    "openmp openmp-simd openmp-version asm dollars-in-identifiers new-ttp-matching "
    /* Arithmetic */
    "fast-math finite-math-only unsafe-math-optimizations math-errno trapping-math rounding-math "
    "signed-zeros signaling-nans associative-math reciprocal-math fp-contract fp-model "
    "excess-precision float-store cx-limited-range cx-fortran-rules approx-func honor-* "
    "denormal-fp-math single-precision-constant wrapv trapv "
    /* Optimisation */
    "strict-* tree-* inline* unroll-* peel-loops split-loops unswitch-loops loop-* ipa-* gcse* "
    "vectorize slp-vectorize vect-cost-model simd-cost-model schedule-* sched-* reorder-* "
    "devirtualize* delete-null-pointer-checks optimize-sibling-calls prefetch-loop-arrays "
    "predictive-commoning expensive-optimizations aggressive-loop-optimizations lifetime-dse "
    "rename-registers tracer web finite-loops var-tracking* veclib "
    /* Hardening */
    "stack-protector* stack-clash-protection stack-check cf-protection trivial-auto-var-init "
    "sanitize-recover sanitize-address-use-after-scope "
    /* Messages */
    "diagnostics-color diagnostics-show-* diagnostics-urls color-diagnostics caret-diagnostics "
    "message-length max-errors error-limit show-column macro-backtrace-limit "
    "track-macro-expansion";
