from e2e.tools import CHECKOUT, run


def test_the_workflows_pass_actionlint():
    workflows = sorted((CHECKOUT / ".github" / "workflows").iterdir())

    assert workflows
    assert run("actionlint", *workflows) == ""
