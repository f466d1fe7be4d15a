"""`oncecache explain` says what changed in a JAX program, and compares it with its counterpart."""

import pytest

from python_children import run_jax

pytestmark = pytest.mark.jax


def changes(daemon, name):
    return [miss["changes"] for miss in daemon.json("explain", name, "-n1000")]


def edits(*sources):
    """Runs `step` once for each expression, as if the file had been edited in between."""
    import jax
    import numpy as np

    for source in sources:
        expression, _, setting = source.partition(" with ")
        scope = {"jax": jax, "np": np, "x": np.ones((8, 4), "f"), "table": np.arange(4.0) + 41.5}
        exec(f"{setting}\ndef step(x): return {expression}\njax.jit(step)(x)", scope)


BASE = "jax.lax.tanh(x * 0.001).sum(0) - table"
PROGRAM = "the program changed: "


@pytest.mark.parametrize(
    ("edited", "change"),
    [
        pytest.param(
            BASE.replace("0.001", "0.003"),
            PROGRAM + "constant 0.001 → 0.003",
            marks=pytest.mark.smoke,
        ),
        (BASE.replace("tanh", "sin"), PROGRAM + "operator tanh → sine"),
        (BASE + " with x = np.ones((32, 4), 'f')", PROGRAM + "argument f32[8,4] → f32[32,4]"),
        (BASE + " with table[2] = 7", PROGRAM + "other values in the constant array f32[4]"),
        (
            "(jax.lax.tanh(x) * 0.001).sum(0) - table",
            PROGRAM + "the same operators and constants, in another order or connected differently",
        ),
        (
            BASE + " with jax.config.update('jax_disable_most_optimizations', True)",
            "a setting changed: jax_disable_most_optimizations False → True",
        ),
    ],
    ids=["constant", "operator", "shape", "array", "order", "setting"],
)
def test_one_edit_is_one_line(host, daemon, edited, change):
    run_jax(host, edits, BASE)
    run_jax(host, edits, edited)
    assert changes(daemon, "jit_step") == [[], [change]]
    assert f"    {change}\n" in host.cli("explain", "jit_step").stdout


def test_attributes_and_short_floats(host, daemon):
    run_jax(host, edits, "x > 0", "x < 0", *(f"x.astype('bfloat16') * {c}" for c in (0.003, 0.7)))
    _, compared, _, scaled = changes(daemon, "jit_step")
    assert compared == [PROGRAM + "attribute compare GT → LT"]
    assert scaled == [PROGRAM + "constant 0.003 → 0.7"]


def large(rate):
    import jax
    import numpy as np

    def step(x):
        for number in range(1, 700):
            x = x ^ number
        return x * rate

    jax.jit(step)(np.ones(4, "i4"))


def test_constant_is_found_in_a_program_too_large_to_list(host, daemon):
    for rate in (0.001, 0.003):
        run_jax(host, large, rate)
    assert changes(daemon, "jit_step")[-1] == [PROGRAM + "constant 0.001 → 0.003"]


def siblings(has_job, factors=(2.0, 3.0, 5.0), sizes=(3, 4, 5)):
    import os

    if not has_job:
        import oncecache

        del os.environ["ONCECACHE_JOB"]
        oncecache.install()
    import jax
    import numpy as np

    for size in sizes:
        jax.numpy.add(np.ones(size, "f"), np.ones(size, "f"))
    x, (a, b, c) = np.ones(2, "f"), factors
    jax.jit(lambda x: x * a)(x)
    jax.jit(lambda x: x * b)(x)
    jax.jit(lambda x: x * c)(x)


@pytest.mark.parametrize("has_job", [True, False])
def test_siblings_are_new_and_each_is_later_paired_with_its_own(host, daemon, has_job):
    run_jax(host, siblings, has_job)
    first = daemon.json("explain")
    assert {(miss["cause"], bool(miss["job"])) for miss in first} == {("first_seen", has_job)}

    run_jax(host, siblings, has_job, [2.0, 4.0, 5.0], [3, 4, 5, 6])
    added, edited = daemon.json("explain")[len(first) :]
    assert (added["name"], added["cause"]) == ("jit_add", "first_seen")
    assert edited["changes"] == [PROGRAM + "constant 3.0 → 4.0"]

    run_jax(host, siblings, has_job, env={"XLA_FLAGS": "--xla_cpu_enable_fast_math=true"})
    again = daemon.json("explain")[len(first) + 2 :]
    assert [miss["nearest"] for miss in again] == [miss["key"] for miss in first]
    assert {line for miss in again for line in miss["changes"]} == {
        "XLA flags: with xla_cpu_enable_fast_math=true"
    }


def test_recompile_within_a_run_is_compared(host, daemon):
    run_jax(host, edits, BASE, BASE + " with x = np.ones((9, 4), 'f')")
    miss = daemon.json("explain", "jit_step")[-1]
    assert miss["same_run"]
    assert miss["changes"] == [PROGRAM + "argument f32[8,4] → f32[9,4]"]


def test_summary_travels_in_an_archive_without_the_arrays(host, daemon):
    run_jax(host, edits, BASE)
    host.cli("export", "all.tar.zst")
    described = host.run("tar", "-xOf", "all.tar.zst", "--wildcards", "*/entry.json").stdout
    assert "constant 0.001" in described
    assert "41.5" not in described
    assert "4.15" not in described

    host.cli("rm", daemon.json("ls")[0]["key"])
    daemon.stop()
    for history in daemon.store.glob("history-*"):
        history.unlink()
    daemon.start()
    host.cli("import", "all.tar.zst")
    run_jax(host, edits, BASE.replace("0.001", "0.003"))
    assert changes(daemon, "jit_step") == [[PROGRAM + "constant 0.001 → 0.003"]]


def test_string_attribute_that_holds_a_type(host, daemon):
    def annotated(layer):
        import jax
        from jax.experimental.xla_metadata import set_xla_metadata

        def step(x):
            with set_xla_metadata(note=f"attention logits of the decoder : tensor<8xf32> {layer}"):
                return jax.lax.tanh(x)

        jax.jit(step)(1.0)

    for layer in "first", "second":
        run_jax(host, annotated, layer)
    [change] = changes(daemon, "jit_step")[-1]
    assert "first" in change and "second" in change


def shaped(rate, *sizes):
    return [f"x.mean() * {rate} with x = np.ones({size}, 'f')" for size in sizes]


@pytest.mark.parametrize("is_loaded", [True, False])
def test_new_shape_is_compared_with_the_entry_that_the_run_uses(host, daemon, is_loaded):
    for rate in [0.1, 0.2] if is_loaded else [0.2]:
        run_jax(host, edits, *shaped(rate, 4))
    run_jax(host, edits, *shaped(0.1, 4, 5))
    assert changes(daemon, "jit_step")[-1] == [PROGRAM + "argument f32[4] → f32[5]"]


def test_each_shape_is_compared_with_its_earlier_version(host, daemon):
    run_jax(host, edits, *shaped(0.1, 4, 5))
    run_jax(host, edits, *shaped(0.2, 4, 5), env={"XLA_FLAGS": "--xla_cpu_enable_fast_math=true"})
    both = [PROGRAM + "constant 0.1 → 0.2", "XLA flags: with xla_cpu_enable_fast_math=true"]
    assert changes(daemon, "jit_step")[2:] == [both, both]


def test_array_of_equal_elements_is_an_array(host, daemon):
    noisy = "jax.random.bits(key) with key = jax.random.key({})"
    run_jax(host, edits, noisy.format(0), noisy.format(1))
    [change] = changes(daemon, "jit_step")[-1]
    assert change == PROGRAM + "other values in a constant array"


def test_mixed_precision_is_named(host, daemon):
    run_jax(host, edits, "x @ x.T", "(y := x.astype('bfloat16')) @ y.T")
    assert changes(daemon, "jit_step")[-1] == [PROGRAM + "it computes in f32 → bf16"]


@pytest.mark.parametrize(
    ("options", "turned"),
    [
        ({"flags": ["--keep-ir"]}, "--keep-ir was turned"),
        ({"env": {"XLA_FLAGS": "--xla_dump_to=dumps"}}, "dumps (--xla_dump_to) were turned"),
        ({"env": {"JAX_DUMP_IR_TO": "dumps"}}, "dumps (JAX_DUMP_IR_TO) were turned"),
    ],
    ids=["keep_ir", "xla", "jax"],
)
def test_dumps_are_one_line(host, daemon, options, turned):
    run_jax(host, edits, BASE)
    run_jax(host, edits, BASE, "x + 1", **options)
    run_jax(host, edits, "x + 1")
    _, on, _, off = changes(daemon, "jit_step")
    assert (on, off) == ([f"{turned} on"], [f"{turned} off"])
