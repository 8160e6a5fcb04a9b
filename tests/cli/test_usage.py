import pytest

ADDRESS = "postgresql://me:secret@localhost/sales"


@pytest.mark.parametrize("arguments", [[ADDRESS], ["evaluate", "model", "data", ADDRESS]])
def test_a_usage_error_does_not_repeat_a_password(run, arguments):
    status, out, err = run(*arguments)
    assert status == 2
    assert "postgresql://me:***@localhost" in err
    assert "secret" not in out + err
