import pytest

from hashfleet_agent.state_folder import load_key
from hashfleet_proto.channels import Address
from hashfleet_proto.tokens import read_token
from tests.support.stand_in_coordinator import self_signed


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_token_and_a_key_are_read_in_any_encoding_and_quotes(tmp_path, encoding):
    token, path = self_signed()[0], tmp_path / "token"
    curly = "\N{LEFT DOUBLE QUOTATION MARK}{}\N{RIGHT DOUBLE QUOTATION MARK}"
    for form in ("{}\r\n", '"{}"\n', "`{}`", curly, "\N{ZERO WIDTH SPACE}{}\N{NO-BREAK SPACE}", "{}\r\n\x1a"):
        path.write_bytes(form.format(token.encode()).encode(encoding))
        assert read_token(path) == token
    (tmp_path / "agent-key").write_bytes(f"{'ab' * 32}\r\n".encode(encoding))
    assert load_key(tmp_path) == "ab" * 32


def test_a_secret_that_is_given_as_an_address_is_not_repeated():
    token = self_signed()[0]
    for typed, secret in ((token.encode(), token.secret), ("postgresql://me:hunter2@db/fleet", "hunter2")):
        with pytest.raises(ValueError, match="an address") as refusal:
            Address.parse(typed)
        assert secret not in str(refusal.value)
