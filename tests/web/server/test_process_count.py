import pytest

from webhooks_admin.errors import Misconfigured
from webhooks_admin.web.server import process_count


@pytest.mark.parametrize("written", ["12", " 12 ", '"12"'])
def test_the_ini_file_may_ask_for_more_processes_than_the_default(written):
    assert process_count({"workers": written}) == 12


@pytest.mark.parametrize(("cores", "processes"), [(None, 1), (2, 2), (64, 4)])
def test_the_default_is_one_process_a_core_up_to_four(monkeypatch, cores, processes):
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    assert process_count({"workers": ""}) == processes


@pytest.mark.parametrize("written", ["0", "all"])
def test_a_wrong_number_of_processes_is_named(written):
    with pytest.raises(Misconfigured, match="workers"):
        process_count({"workers": written})
