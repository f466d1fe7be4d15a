"""A program is edited in a way that torch's key does not see, and must get its own result.

The second run also inherits the first one's folder, which must not serve what the cache would not.
"""

import importlib.metadata
import sys

import pytest

from harness import WORKLOADS
from torch_children import needing, uncached

pytestmark = needing("torch")

THREES = "[3.0, 3.0]"

# The result after the edit, and the stages that are not shared.
CASES = {
    "subclass": (THREES, "autograd.tensor_subclass"),
    "callable_in_checkpoint": (THREES, "autograd.callable"),
    "constant_tensor": (THREES,),
    "function_that_is_traced_later": (THREES,),
    "function_mode": (THREES, "autograd.mode"),
    "callable_in_backward": (THREES, "autograd.callable"),
    "callable_marked_cacheable": (THREES, "autograd.callable"),
    "custom_backward": (THREES, "autograd.custom_operator"),
    "composite_operator": (THREES, "autograd.custom_operator"),
    "replaced_autograd_kernel": (THREES, "autograd.foreign_code"),
    "python_kernel": (THREES,),
    "replaced_function": (THREES,),
    "replaced_function_of_linalg": (THREES,),
    "registered_decomposition": (THREES,),
    "passed_compiler": (THREES,),
    "lowering_of_own_operator": (THREES, "autograd.custom_operator"),
    "lowering_that_is_added": (THREES,),
    "lowering_of_torchs_that_is_moved": (THREES,),
    "pattern": (THREES,),
    "replacement": (THREES,),
    "custom_pass": (THREES,),
    "joint_pass": (THREES,),
    "replaced_method": (THREES,),
    "pass_that_reads_the_environment": (THREES, "autograd.foreign_code", "inductor.foreign_code"),
    "lowering_that_reads_a_file": (THREES, "autograd.foreign_code", "inductor.foreign_code"),
    "default_of_a_table": (THREES,),
    "attribute_of_a_function": (THREES,),
    "tensor_in_a_partial": (THREES,),
    "partial_of_torchs": (THREES,),
    "path_in_a_partial": (THREES, "autograd.foreign_code", "inductor.foreign_code"),
    "module_as_decomposition": (THREES, "autograd.foreign_code", "inductor.foreign_code"),
    "mocked_method": (THREES, "autograd.foreign_code", "inductor.foreign_code"),
    "operator_in_torchs_namespace": (THREES, "autograd.custom_operator"),
    "constant_that_is_changed": (THREES,),
    "table_of_functions_that_is_changed": (THREES,),
    "entry_that_is_added_to_a_table": (THREES,),
    "function_of_torchs_in_place_of_another": (THREES,),
    "function_of_the_api_in_place_of_another": (THREES,),
    "attribute_of_a_class": (THREES,),
    "table_outside_inductor": (THREES,),
    "default_of_a_function": (THREES,),
    "variable_of_a_closure": (THREES,),
    "field_of_an_object": ("False",),
    "table_that_tracing_changes": (THREES, "autograd.tensor_subclass"),
    "python_kernel_of_another_operator": (THREES,),
    "pass_of_an_earlier_graph": (THREES,),
    "pattern_that_is_removed": ("False",),
    "pass_that_is_replaced": ("False",),
    "setting_that_changes_before_the_backward_pass": (THREES, "autograd.settings_changed"),
    "retain_graph": ("4.322",),
    "retain_graph_when_only_graphs_are_shared": ("4.322", "autograd.custom_operator"),
    "overlapping_inputs": ("[-1.5, -2.5, 4.5, 5.5]",),
    "inputs_that_come_to_alias": (THREES,),
    "offset_of_an_input": ("[5.5, 6.5]",),
    "float_that_tracing_fixes": (THREES,),
    "float_that_tracing_compares": (THREES, "autograd.float_guard"),
    "range_of_a_size": ("(16.0, 80.0)",),
}
SMOKE = ("lowering_that_is_added",)


def run(jobs, case, version, **options):
    """The result, and the number of graphs that were compiled."""
    done = jobs.run(sys.executable, WORKLOADS / "torch_edits.py", case, version, **options)
    result, graphs = done.stdout.splitlines()
    return result, int(graphs)


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=[pytest.mark.smoke] * (case in SMOKE)) for case in CASES]
)
def test_an_edit_takes_effect_and_is_then_cached(daemon, torch_jobs, case):
    if case == "offset_of_an_input" and importlib.metadata.version("torch").startswith("2.11"):
        pytest.skip("torch 2.11 gets this wrong without any cache")
    right, *reasons = CASES[case]
    assert run(torch_jobs, case, "before", folder="kept")[0] != right
    assert run(torch_jobs, case, "after", folder="kept")[0] == right
    graphs = 1 if "inductor.foreign_code" in reasons else 0
    assert run(torch_jobs, case, "after") == (right, graphs)
    assert sorted(uncached(daemon)) == reasons


@pytest.mark.parametrize("case", ["passed_decomposition", "callable_in_region"])
def test_an_edit_that_only_some_versions_of_torch_would_cache(daemon, torch_jobs, case):
    run(torch_jobs, case, "before", folder="kept")
    assert run(torch_jobs, case, "after", folder="kept")[0] == THREES


@pytest.mark.parametrize(
    "case",
    ["custom_backward", "lowering_that_is_added", "retain_graph_when_only_graphs_are_shared"],
)
def test_without_a_daemon_the_folder_serves_only_what_is_right(daemon, torch_jobs, case):
    daemon.stop()
    run(torch_jobs, case, "before", folder="kept")
    assert run(torch_jobs, case, "after", folder="kept") == (CASES[case][0], 1)
    assert run(torch_jobs, case, "after", folder="kept") == (CASES[case][0], 0)
