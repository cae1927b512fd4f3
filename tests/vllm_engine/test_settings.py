import subprocess
import sys

import pytest
from pydantic import ValidationError
from vllm_support import stand_in_python

from weightloop.rollouts.vllm.config import VllmSettings, find_interpreter, vllm_available
from weightloop.verifiers.base import InputError


def test_the_settings_need_no_torch():
    program = "import sys, weightloop.rollouts.vllm.config; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_urls_are_taken_with_or_without_the_api_prefix():
    urls = ["http://node1:8000/v1/", "http://node1:8000", "https://node2/vllm/"]
    assert VllmSettings(urls=urls).urls == ["http://node1:8000", "https://node2/vllm"]


@pytest.mark.parametrize("url", ["node1:8000", "ftp://node1", "http://", "http://node1:port", "http://[::1", ""])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ValidationError, match="http://HOST:PORT"):
        VllmSettings(urls=[url])


@pytest.mark.parametrize(
    "values",
    [
        {"urls": ["http://me:hunter2@node1:8000"]},
        {"urls": ["http://node1:8000?key=hunter2"]},
        {"arguments": ["--api-key", "hunter2"]},
        {"arguments": ["--api-key=hunter2"]},
        {"arguments": ["--hf-token hunter2"]},
    ],
)
def test_a_secret_is_refused_without_being_repeated(values):
    with pytest.raises(ValidationError) as caught:
        VllmSettings(**values)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "flag",
    ["--host", "--por", "--logprobs_mode", "--config", "-q", "--speculative-config.method", "--no-enable-lora", "-"],
)
def test_flags_that_could_expose_the_server_or_change_logprobs_are_refused(flag):
    with pytest.raises(ValidationError, match="could expose the server"):
        VllmSettings(arguments=["--enforce-eager", flag, "value"])


def test_tuning_flags_are_taken_as_vllm_and_yaml_spell_them():
    arguments = ["--max_num_seqs", 64, "--no-enable-prefix-caching", '--compilation-config={"mode": 0}']
    assert VllmSettings(arguments=arguments).arguments[:2] == ["--max_num_seqs", "64"]


@pytest.mark.parametrize(
    ("values", "cure"),
    [
        ({"arguments": ["--max-model-len=99"]}, "set `max_model_len`"),
        ({"arguments": ["--max-num-seqs 64"]}, "two items"),
        ({"arguments": ["enforce-eager"]}, "start with a flag"),
        ({"urls": ["http://node1:8000"], "tensor_parallel": 2}, "`tensor_parallel` is for servers that"),
    ],
)
def test_mistakes_name_their_cure(values, cure):
    with pytest.raises(ValidationError, match=cure):
        VllmSettings(**values)


def test_a_named_vllm_counts_as_available_and_is_checked_when_used(tmp_path):
    assert vllm_available(VllmSettings(urls=["http://node1:8000"]))
    missing = VllmSettings(python=str(tmp_path / "python"))
    assert vllm_available(missing)
    with pytest.raises(InputError, match="is not a program"):
        find_interpreter(missing)
    with pytest.raises(InputError, match=r"has vLLM 0\.9\.1\. Upgrade"):
        find_interpreter(VllmSettings(python=stand_in_python(tmp_path, "0.9.1")))
    assert find_interpreter(VllmSettings(python=stand_in_python(tmp_path, "0.32.0+cpu"))) == tmp_path / "python"


def test_a_folder_named_vllm_is_not_an_installation(tmp_path, monkeypatch):
    (tmp_path / "vllm").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert not vllm_available(VllmSettings())
