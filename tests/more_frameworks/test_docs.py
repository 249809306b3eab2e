"""This folder's share of the examples in docs/guides/frameworks.md."""

from integrations.examples.test_docs import MORE_STEPS, check_examples
from more_frameworks import suite


def test_each_example_runs_and_is_watched(stack, model, tmp_path):
    check_examples(stack, model, tmp_path, MORE_STEPS, suite.start)
