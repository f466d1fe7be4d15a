/*
 * The flags of nvcc. What it hands to the host compiler and the linker is not checked here, but in
 * its plan, where nvcc has already split and unquoted it.
 */
#include "client/cc/args/flags.h"

/* A name that ends in '=' takes a value, after the '=' or as the next word. */
static const char ptxas_flags[] =
    "-v --verbose -w --disable-warnings -Werror --warning-as-error -O0 -O1 -O2 -O3 -O4 -O= "
    "--opt-level= -dlcm= --def-load-cache= -dscm= --def-store-cache= -flcm= --force-load-cache= "
    "-fscm= --force-store-cache= -maxrregcount= --maxrregcount= -regUsageLevel= "
    "--register-usage-level= -fmad= --fmad= -allow-expensive-optimizations= "
    "--allow-expensive-optimizations= -warn-spills --warn-on-spills -warn-lmem-usage "
    "--warn-on-local-memory-usage -warn-double-usage --warn-on-double-precision-use "
    "-suppress-stack-size-warning --suppress-stack-size-warning -minnctapersm= --minnctapersm= "
    "-maxntid= --maxntid= -disable-optimizer-consts --disable-optimizer-constants "
    "-lineinfo --generate-line-info -g --device-debug";

static const char fatbinary_flags[] =
    "-compress-all --compress-all -compress= --compress= -compress-mode= --compress-mode=";

static const char cudafe_flags[] =
    "--diag_suppress= --diag_warning= --diag_error= --diag_remark= --display_error_number";

const Flag nvcc_flags[] = {
    {"-c --compile -dc --device-c -dw --device-w -cubin --cubin -ptx --ptx -fatbin --fatbin "
     "-shared --shared",
     FORM_ALONE, ROLE_MODE},
    {"-o --output-file", FORM_SEPARATE, ROLE_OUTPUT},
    {"-x --x", FORM_SEPARATE, ROLE_LANGUAGE},
    {"-MD --generate-dependencies-with-compile -MMD "
     "--generate-nonsystem-dependencies-with-compile",
     FORM_ALONE, ROLE_DEPFILE},
    {"-MP --generate-dependency-targets", FORM_ALONE, ROLE_DEPFILE_STYLE},
    {"-MT --dependency-target-name", FORM_SEPARATE, ROLE_DEPFILE_TARGET},
    {"-MF --dependency-output", FORM_SEPARATE, ROLE_DEPFILE_PATH},
    {"-keep --keep -save-temps --save-temps", FORM_ALONE, ROLE_DUMP},
    {"-keep-dir --keep-dir", FORM_SEPARATE, ROLE_DUMP_FOLDER},
    {"-E --preprocess -M --generate-dependencies -MM --generate-nonsystem-dependencies -V "
     "--version -h --help -v --verbose -dryrun --dryrun -dlink --device-link -link --link -lib "
     "--lib -run --run -code-ls --list-gpu-code -arch-ls --list-gpu-arch",
     FORM_ALONE, ROLE_NO_COMPILE},

    {"-G --device-debug -g --debug -lineinfo --generate-line-info -src-in-ptx --source-in-ptx "
     "-dlto --dlink-time-opt -lto --lto",
     FORM_ALONE, ROLE_EMBEDS_PATHS},
    {"-forward-unknown-to-host-compiler --forward-unknown-to-host-compiler "
     "-forward-unknown-to-host-linker --forward-unknown-to-host-linker -forward-unknown-opts "
     "--forward-unknown-opts -allow-unsupported-compiler --allow-unsupported-compiler "
     "-expt-relaxed-constexpr --expt-relaxed-constexpr -extended-lambda --extended-lambda "
     "-expt-extended-lambda --expt-extended-lambda -use_fast_math --use_fast_math "
     "-extra-device-vectorization --extra-device-vectorization -restrict --restrict -m64 --m64 "
     "-w --disable-warnings -res-usage --resource-usage -no-compress --no-compress -noeh "
     "--no-exceptions -ewp --extensible-whole-program -keep-device-functions "
     "--keep-device-functions -nodlink --no-device-link -pg --profile -err-no "
     "--display-error-number -no-err-no --no-display-error-number -nohdinitlist "
     "--no-host-device-initializer-list -nohdmoveforward --no-host-device-move-forward "
     "-Wreorder --Wreorder -Wdefault-stream-launch --Wdefault-stream-launch "
     "-Wmissing-launch-bounds --Wmissing-launch-bounds -Wext-lambda-captures-this "
     "--Wext-lambda-captures-this -Wno-deprecated-declarations --Wno-deprecated-declarations "
     "-Wno-deprecated-gpu-targets --Wno-deprecated-gpu-targets -O0 -O1 -O2 -O3",
     FORM_ALONE, ROLE_KEYED},
    {"-arch --gpu-architecture -code --gpu-code -gencode --generate-code -std --std -rdc "
     "--relocatable-device-code -maxrregcount --maxrregcount -ftz --ftz -prec-div --prec-div "
     "-prec-sqrt --prec-sqrt -fmad --fmad -default-stream --default-stream -Werror --Werror "
     "-diag-error --diag-error -diag-suppress --diag-suppress -diag-warn --diag-warn -O "
     "--optimize -Ofc --Ofast-compile -dopt --dopt -cudart --cudart -cudadevrt --cudadevrt -m "
     "--machine -e --entries -ftemplate-depth --ftemplate-depth -ftemplate-backtrace-limit "
     "--ftemplate-backtrace-limit -static-global-template-stub --static-global-template-stub "
     "-device-entity-has-hidden-visibility --device-entity-has-hidden-visibility "
     "-compress-mode --compress-mode -frandom-seed --frandom-seed -split-compile --split-compile "
     "-jtd --jump-table-density -device-stack-protector --device-stack-protector -brief-diag "
     "--brief-diagnostics --define-macro --undefine-macro --library",
     FORM_SEPARATE, ROLE_KEYED},
    {"-Xptxas --ptxas-options", FORM_SEPARATE, ROLE_KEYED, ptxas_flags},
    {"-Xfatbin --fatbin-options", FORM_SEPARATE, ROLE_KEYED, fatbinary_flags},
    {"-Xcudafe --cudafe-options", FORM_SEPARATE, ROLE_KEYED, cudafe_flags},
    {"-Xcompiler --compiler-options -Xlinker --linker-options -ccbin --compiler-bindir -include "
     "--pre-include -isystem --system-include --include-path --library-path",
     FORM_SEPARATE, ROLE_SEARCH},
    {"-t --threads", FORM_SEPARATE, ROLE_NEUTRAL},
    {"-t0* -t1* -t2* -t3* -t4* -t5* -t6* -t7* -t8* -t9*", FORM_ALONE, ROLE_NEUTRAL},

    /* These would pass for -l with a value. */
    {"-ldir -ldir=* -ltoir", FORM_ALONE, ROLE_UNKNOWN},
    {"-I -L", FORM_EITHER, ROLE_SEARCH},
    {"-D -U -l", FORM_EITHER, ROLE_KEYED},
    {0},
};
